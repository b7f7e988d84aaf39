// tegula/view.hpp: views, and the ops that read and write through them.

#include "ir/scalar.hpp"
#include "lang/items.hpp"
#include "lang/operands.hpp"

namespace tegula {

using namespace lang;
using ir::Opcode;

namespace {

// The view, then its indices.
ir::Values place(const View& view, const Operands& at, Location location) {
  ir::Values values = {value_of(view, location)};
  for (const Operand& index : at) values.push_back(index_of(index));
  return values;
}

Tile load_padded(ir::Values placed, const Shape& shape, ir::Value* pad, Location location) {
  placed.push_back(pad);
  return tile_of(emit({Opcode::load, placed, {}, ir::Type::tile({}, shape)}, location), location);
}

Tile element(const View& view, const Operands& at, detail::Where where) { return load(view, at, {}, where); }

ir::Value* write_each(Opcode code, const View& view, const Operands& indices, const Operand& values,
                      std::string text = {}) {
  const Location location = location_of(values);
  ir::Values operands = {value_of(view, location)};
  for (const Operand& index : indices) operands.push_back(indices_of(index));
  operands.push_back(value_of(values, operands[0]->dtype()));
  stretch_together(std::span(operands).subspan(1), ir::info(code).name, location);
  return emit({code, operands, {}, {}, std::move(text)}, location);
}

Tile atomic(const char* combiner, const View& view, const Operands& indices, const Operand& values) {
  const detail::Where where = Internals::where(values);
  const Shape shape = value_of(values, value_of(view, where)->dtype())->shape();
  bool places_tile = shape.size() <= indices.size();
  for (const Operand& index : indices) places_tile = places_tile && indices_of(index)->type.is_scalar();
  Operands each = indices;
  for (size_t axis = 0; places_tile && axis < shape.size(); ++axis) {
    Operand& index = each[each.size() - shape.size() + axis];
    index = Operand(tile_of(indices_of(index), where) + iota(shape, static_cast<int>(axis), where), where);
  }
  return tile_of(write_each(Opcode::atomic, view, each, values, combiner), where);
}

// A function's own memory is private too, so that it means the same to work-items whether or not it is inlined.
View scratch(const Shape& shape, DType type, Shape attributes, bool is_private, Location location) {
  const Tracer& tracer = Tracer::current(location);
  if (static_cast<Space>(attributes[0]) != Space::cluster) is_private = is_private || !tracer.traces_kernel();
  else if (tracer.inside(RegionKind::items)) require_groups("a Scratch in Space::cluster", location);
  const std::string label(is_private ? ir::private_label : "");
  return view_of(emit({Opcode::scratch, {}, std::move(attributes), ir::Type::view(type, shape, true), label}, location),
                 location);
}

// Evaluates a scalar from the extents that the kernel was submitted with, and pins each that it needs.
Word pinned(const ir::Value* value, Location location) {
  const Tracer& tracer = Tracer::current(location);
  if (const std::optional<Word> word = ir::uniform_constant(value)) return *word;
  if (value->is(Opcode::extent) && tracer.traces_kernel()) {
    ir::Value* parameter = value->op->operands[0];
    const int64_t axis = value->op->attributes[0];
    return parameter->type.shape[axis] = tracer.unit().signature[ir::argument_index(parameter)].type.shape[axis];
  }
  if (value->op == nullptr || value->op->info().family != ir::Family::elementwise)
    fail(ErrorKind::trace, location,
         "pin needs an extent that follows from the kernel's own arguments' extents, not from a run-time value or a "
         "function's parameter");
  std::vector<Word> operands;
  for (const ir::Value* operand : value->op->operands) operands.push_back(pinned(operand, location));
  return ir::evaluate(value->op->code, value->op->operands.back()->dtype(), value->dtype(), operands);
}

}  // namespace

View::View(Handle value, uint32_t region) : value_(value), region_(region) {
  if (Statements* statements = followed_statements()) statements->made(this, {value_, true});
}

View::View(const View& other) : value_(other.value_), region_(other.region_) {
  if (const Tracer* tracer = Tracer::current_or_null()) region_ = tracer->region();
  if (Statements* statements = followed_statements()) statements->made(this, {value_, true}, &other);
}

View::~View() {
  if (const Tracer* tracer = Tracer::current_or_null()) tracer->forget(this);
}

// NOLINTNEXTLINE(bugprone-unhandled-self-assignment): assigning a view to itself is harmless
View& View::operator=(const View& other) {
  const Tracer* tracer = Tracer::current_or_null();
  if (tracer != nullptr && tracer->owns(value_) && tracer->is_open(region_) && region_ != tracer->region()) {
    const ir::Op* op = value_of(other, {})->op;
    fail(ErrorKind::trace, op != nullptr ? op->location : Location(),
         "a view cannot be carried out of a traced loop or branch: carry its offsets, and make the view from them");
  }
  value_ = other.value_;
  if (tracer != nullptr) region_ = tracer->region();
  if (Statements* statements = followed_statements()) statements->assigned(this, {value_, true});
  return *this;
}

DType View::dtype() const { return value_of(*this, {})->dtype(); }
int View::rank() const { return static_cast<int>(value_of(*this, {})->type.rank()); }

Tile View::extent(int axis, detail::Where where) const {
  ir::Value* view = value_of(*this, where);
  return tile_of(extent_of(view, axis_of(axis, view->type.rank(), "extent", where), where), where);
}

int64_t View::pin(int axis, detail::Where where) const {
  ir::Value* view = value_of(*this, where);
  return pinned(extent_of(view, axis_of(axis, view->type.rank(), "pin", where), where), where);
}

View View::operator[](Operand index) const {
  const Location location = location_of(index);
  return view_of(emit({Opcode::index, place(*this, {index}, location)}, location), location);
}

View View::slice(const Operands& at, const Operands& shape, const Shape& step, detail::Where where) const {
  ir::Values operands = place(*this, at, where);
  const size_t axes = operands[0]->type.rank();
  if (at.size() != axes || shape.size() != axes || (!step.empty() && step.size() != axes))
    fail(ErrorKind::trace, where, "slice needs one offset, extent and step for each axis of {}, got {}, {} and {}",
         operands[0]->type, at.size(), shape.size(), step.size());
  for (const Operand& extent : shape) operands.push_back(index_of(extent));
  return view_of(emit({Opcode::slice, operands, step.empty() ? Shape(axes, 1) : step}, where), where);
}

View View::permute(const std::vector<int>& order, detail::Where where) const {
  return view_of(emit({Opcode::permute, {value_of(*this, where)}, {order.begin(), order.end()}}, where), where);
}

View View::split(int axis, int64_t inner, detail::Where where) const {
  ir::Value* view = value_of(*this, where);
  return view_of(emit({Opcode::split, {view}, {axis_of(axis, view->type.rank(), "split", where), inner}}, where),
                 where);
}

View View::broadcast(int axis, Operand extent) const {
  const Location location = location_of(extent);
  const ir::Values operands = place(*this, {extent}, location);
  const int64_t at = axis_of(axis, operands[0]->type.rank() + 1, "broadcast", location);
  return view_of(emit({Opcode::repeat, operands, {at}}, location), location);
}

Tile View::operator()(detail::Where where) const { return element(*this, {}, where); }
Tile View::operator()(Operand i) const { return element(*this, {i}, Internals::where(i)); }
Tile View::operator()(Operand i, Operand j) const { return element(*this, {i, j}, Internals::where(i)); }
Tile View::operator()(Operand i, Operand j, Operand k) const { return element(*this, {i, j, k}, Internals::where(i)); }
Tile View::operator()(Operand i, Operand j, Operand k, Operand l) const {
  return element(*this, {i, j, k, l}, Internals::where(i));
}

Scratch::Scratch(const Shape& shape, DType type, Space space, detail::Where where)
    : View(scratch(shape, type, {static_cast<int64_t>(space)}, false, where)) {}

Scratch::Scratch(const Shape& shape, DType type, Space space, Address address, detail::Where where)
    : View(scratch(shape, type, {static_cast<int64_t>(space), address.bytes}, false, where)) {}

Private::Private(const Shape& shape, DType type, detail::Where where)
    : View(scratch(shape, type, {static_cast<int64_t>(Space::core)}, true, where)) {}

Tile load(const View& view, const Operands& at, const Shape& shape, detail::Where where) {
  return load(view, at, shape, Operand(0, where));
}

Tile load(const View& view, const Operands& at, const Shape& shape, Operand pad) {
  const ir::Values placed = place(view, at, location_of(pad));
  return load_padded(placed, shape, value_of(pad, placed[0]->dtype()), location_of(pad));
}

Tile load(const View& view, const Operands& at, const Shape& shape, Pad pad, detail::Where where) {
  const ir::Values placed = place(view, at, where);
  const DType type = placed[0]->dtype();
  const Word word = pad == Pad::lowest ? lowest(type) : highest(type);
  return load_padded(placed, shape, literal_value({type, word}, type, {}, where), where);
}

void store(const View& view, const Operands& at, Operand tile) {
  ir::Values operands = place(view, at, location_of(tile));
  operands.push_back(value_of(tile, operands[0]->dtype()));
  emit({Opcode::store, operands}, location_of(tile));
}

Tile valid(const View& view, const Operands& at, const Shape& shape, detail::Where where) {
  return tile_of(emit({Opcode::valid, place(view, at, where), {}, ir::Type::tile({}, shape)}, where), where);
}

void prefetch(const View& view, const Operands& at, const Shape& shape, detail::Where where) {
  emit({Opcode::prefetch, place(view, at, where), shape}, where);
}

Tile gather(const View& view, const Operands& indices, Operand pad) {
  const Location location = location_of(indices.empty() ? pad : indices[0]);
  ir::Values operands = {value_of(view, location)};
  for (const Operand& index : indices) operands.push_back(indices_of(index));
  stretch_together(std::span(operands).subspan(1), "gather", location);
  operands.push_back(value_of(pad, operands[0]->dtype()));
  return tile_of(emit({Opcode::gather, operands}, location), location);
}

void scatter(const View& view, const Operands& indices, Operand values) {
  write_each(Opcode::scatter, view, indices, values);
}

Tile atomic_add(const View& view, const Operands& indices, Operand values) {
  return atomic("add", view, indices, values);
}

Tile atomic_max(const View& view, const Operands& indices, Operand values) {
  return atomic("max", view, indices, values);
}

Tile atomic_min(const View& view, const Operands& indices, Operand values) {
  return atomic("min", view, indices, values);
}

}  // namespace tegula
