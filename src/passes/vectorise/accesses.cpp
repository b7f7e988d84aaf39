// Widens loads and stores. Where the lanes' elements form a box they become one tile; any others are gathered.

#include <algorithm>
#include <numeric>

#include "passes/vectorise/widener.hpp"

namespace tegula::passes {
namespace {

using namespace ir;

const Shape& shape_accessed(const Op& op) { return (op.results.empty() ? op.operands.back() : op.result())->shape(); }
bool is_scattered(const Op& op) {
  return op.code == Opcode::gather || op.code == Opcode::scatter || op.code == Opcode::atomic;
}

// The indices that would sort the values.
Shape order_of(const Shape& values) {
  Shape order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t index) { return values[index]; });
  return order;
}

}  // namespace

// A lane's own instance lies along the last axes, so that equal indices make a box. A shared one is copied to, and so
// is contiguous and starts aligned.
void Widener::replicate_scratch(const Op& op, int64_t sharers) {
  const Type& type = op.result()->type;
  session_->sharers[op.result()] = sharers;
  const auto make = [&](const Shape& shape) {
    return builder().build({Opcode::scratch, {}, {op.attributes[0]}, Type::view(type.dtype, shape, true), op.text});
  };
  if (sharers == 1) return map(op.result(), make(lanes().wide(type.shape)));
  Shape shape = type.shape;
  shape.insert(shape.begin(), ceil_div(lanes().count(), sharers));
  Shape padded = shape;
  while (type.rank() > 0 && element_count(std::span(padded).subspan(1)) * bytes_of(type.dtype) % unit_.alignment != 0)
    ++padded[1];
  Values operands(1 + shape.size(), builder().index(0));
  operands[0] = make(padded);
  for (const int64_t extent : shape) operands.push_back(builder().index(extent));
  map(op.result(), builder().op(Opcode::slice, operands, Shape(shape.size(), 1)));
}

// From indices of the view to those of the one that it was cut from.
void Widener::step_back(const Op& view, Address& address) {
  Values& indices = address.indices;
  const auto limit = [&](size_t axis, Value* extent) {
    address.mask = lanes().both(address.mask, lanes().within(indices[axis], extent));
  };
  if (view.code == Opcode::index) {
    indices.insert(indices.begin(), mapped(view.operands[1]));
  } else if (view.code == Opcode::permute) {
    const Values old = indices;
    for (size_t axis = 0; axis < old.size(); ++axis) indices[view.attributes[axis]] = old[axis];
  } else if (view.code == Opcode::slice) {
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      limit(axis, mapped(view.operands[1 + indices.size() + axis]));
      indices[axis] = lanes().apply(Opcode::add, {mapped(view.operands[1 + axis]),
                                                  lanes().apply(Opcode::mul, indices[axis], view.attributes[axis])});
    }
  } else if (const int64_t axis = view.attributes[0]; view.code == Opcode::repeat) {
    limit(axis, mapped(view.operands[1]));
    indices.erase(indices.begin() + axis);
  } else {
    const int64_t inner = view.attributes[1];
    limit(axis, builder().index(INT64_MAX / inner));
    limit(axis + 1, builder().index(inner));
    indices[axis] = lanes().apply(Opcode::add, {lanes().apply(Opcode::mul, indices[axis], inner), indices[axis + 1]});
    indices.erase(indices.begin() + axis + 1);
  }
}

// For `valid` the view is the memory itself, and the mask says all.
Widener::Address Widener::address_of(const Op& access) {
  const Value* view = access.operands[0];
  const Shape& own = shape_accessed(access);
  Address address;
  for (const Value* index : std::span(access.operands).subspan(1, view->type.rank()))
    address.indices.push_back(operand(index));
  for (int64_t axis = 0; axis < std::ssize(own) && !is_scattered(access); ++axis) {
    Value*& index = address.indices.end()[axis - std::ssize(own)];
    index = lanes().apply(Opcode::add,
                          {index, lanes().shared(builder().build({Opcode::iota, {}, {axis}, Type::tile(i64, own)}))});
  }
  const bool only_asks = access.code == Opcode::valid;
  for (; view->op != nullptr && !view->is(Opcode::scratch) && (only_asks || varies(view)); view = view->op->operands[0])
    step_back(*view->op, address);
  address.view = mapped(view);
  if (varies(view)) {
    const int64_t sharers = session_->sharers.at(view);
    if (sharers > 1)
      address.indices.insert(address.indices.begin(), lanes().apply(Opcode::div, lanes().numbers(), sharers));
    for (size_t axis = 0; sharers == 1 && axis < lanes().shape().size(); ++axis)
      address.indices.push_back(lanes().positions(axis));
  }
  for (int64_t axis = 0; only_asks && axis < std::ssize(address.indices); ++axis)
    address.mask = lanes().both(
        address.mask, lanes().within(address.indices[axis], builder().op(Opcode::extent, {address.view}, {axis})));
  return address;
}

std::optional<Widener::Box> Widener::box_of(const Address& address) {
  Box box;
  Values at, extents;
  Shape steps;
  for (Value* index : address.indices) {
    const std::optional<Lanes::Affine> form = lanes().affine(index);
    if (!form || std::ranges::count(form->slopes, 0) + 1 < std::ssize(form->slopes)) return std::nullopt;
    const auto slope = std::ranges::find_if(form->slopes, [](int64_t rise) { return rise != 0; });
    const bool moves = slope != form->slopes.end();
    const int64_t axis = slope - form->slopes.begin(), extent = moves ? lanes().shape()[axis] : 1;
    if (std::ranges::count(box.axes, axis) > 0) return std::nullopt;
    if (moves) box.axes.push_back(axis);
    if (!box.axes.empty()) box.shape.push_back(extent);
    at.push_back(form->base);
    extents.push_back(moves && active().count != nullptr ? active().count : builder().index(extent));
    steps.push_back(moves ? *slope : 1);
  }
  at.insert(at.begin(), address.view);
  box.view_and_at = at;
  if (active().count == nullptr && std::ranges::count(steps, 1) == std::ssize(steps)) return box;
  at.insert(at.end(), extents.begin(), extents.end());
  std::ranges::fill(box.view_and_at, builder().index(0));
  box.view_and_at[0] = builder().op(Opcode::slice, at, steps);
  return box;
}

// The operands of a gather, scatter or atomic. A lane that is off points outside the view.
Values Widener::scattered(const Address& address, Value* mask, const Shape& own, Value* last) {
  Values operands = {address.view};
  for (Value* index : address.indices) operands.push_back(lanes().stretch(index, own));
  mask = lanes().both(mask, address.mask);
  if (mask != nullptr) operands[1] = lanes().select(mask, operands[1], builder().constant(-1, operands[1]->type));
  operands.push_back(last);
  return operands;
}

Value* Widener::read(const Op& op, const Address& address) {
  const Shape& own = op.result()->shape();
  Value* pad = mapped(op.operands.back());
  const bool is_exact = unit_.reads_exactly && memory_of(address.view)->type.writable;
  const bool is_masked = active().mask != nullptr || address.mask != nullptr;
  std::optional<Box> box = own.empty() ? box_of(address) : std::nullopt;
  const auto gather = [&] {
    return Values{builder().op(Opcode::gather, scattered(address, is_exact ? lanes_on() : nullptr, own, pad))};
  };
  if (!box) return gather()[0];

  const auto load = [&] {
    box->view_and_at.push_back(pad);
    Value* tile = builder().build({Opcode::load, box->view_and_at, {}, Type::tile(pad->dtype(), box->shape)});
    Shape packed, spread(lanes().shape().size(), 1);
    for (const int64_t axis : box->axes) packed.push_back(spread[axis] = lanes().shape()[axis]);
    tile = builder().op(Opcode::transpose, {builder().reshape(tile, packed)}, order_of(box->axes));
    return Values{lanes().stretch(builder().reshape(tile, spread), {})};
  };
  if (is_exact && is_masked) return branch(lanes().all(lanes().both(active().mask, address.mask)), load, gather)[0];
  return lanes().select(address.mask, load()[0], pad);
}

void Widener::write(const Op& op, const Address& address) {
  const Shape& own = op.operands.back()->shape();
  Value* values = wide(op.operands.back());
  std::optional<Box> box = own.empty() ? box_of(address) : std::nullopt;
  const auto scatter = [&] {
    builder().op(Opcode::scatter, scattered(address, lanes_on(), own, values));
    return Values();
  };
  if (!box || box->axes.size() < lanes().shape().size()) return void(scatter());

  const auto store = [&] {
    box->view_and_at.push_back(builder().reshape(builder().op(Opcode::transpose, {values}, box->axes), box->shape));
    builder().op(Opcode::store, box->view_and_at);
    return Values();
  };
  if (Value* mask = lanes().both(active().mask, address.mask)) branch(lanes().all(mask), store, scatter);
  else store();
}

void Widener::widen_access(const Op& op) {
  if (op.code == Opcode::prefetch) return;
  const Address address = address_of(op);
  const Shape& own = shape_accessed(op);
  const bool reads = op.info().effect == Effect::reads;
  if (op.code == Opcode::valid)
    return map(op.result(), lanes().stretch(lanes().both(address.mask, builder().truth(true)), own));
  if (address.indices.empty() || (reads && varies(op.operands.back()))) return serialise(op);
  if (reads) return map(op.result(), read(op, address));
  if (op.code != Opcode::atomic) return write(op, address);
  map(op.result(),
      builder().build(
          {Opcode::atomic, scattered(address, lanes_on(), own, wide(op.operands.back())), {}, {}, op.text}));
}

}  // namespace tegula::passes
