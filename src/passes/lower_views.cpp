// Needs inline-calls, lower-items and finish-async. Guarantees that memory is reached only by the lowered ops. An
// access whose bounds form a box becomes a window; any other becomes an offset and a mask for each element. A function
// takes a view as its memory, and after the other arguments as the scalars of a box and its extents.

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "ir/rewriter.hpp"
#include "passes/passes.hpp"
#include "passes/simplifying_builder.hpp"

namespace tegula::passes {
namespace {

using namespace ir;

// Longer slices are cut here, and steeper ones refused, so that no bound overflows.
constexpr int64_t longest_slice = int64_t{1} << 62;
constexpr int64_t steepest = int64_t{1} << 36;

// An element i of a view exists only if 0 <= base + i . slopes < extent.
struct Limit {
  Value* base;
  Shape slopes;
  Value* extent;
};

// The first limits are the memory's own, one an axis, and so give the element's coordinates.
struct Mapping {
  Value* memory;
  std::vector<Limit> limits;
  Values origin_and_strides = {};  // of a function's parameter
  bool counts_words = false;       // of packed rows, in place of the rows themselves
};

// As the operands of a window.
struct Box {
  Value* inside;
  Value* offset;
  Values strides, begins, ends;

  Values operands() const {
    Values all = {inside, offset};
    for (const Values& list : {strides, begins, ends}) all.insert(all.end(), list.begin(), list.end());
    return all;
  }
};

class ViewLowerer : public Rewriter {
 public:
  explicit ViewLowerer(const Module& module) : module_(module) {}

 private:
  std::unique_ptr<Builder> make_builder(Block& body) override {
    auto builder = std::make_unique<SimplifyingBuilder>(body);
    facts_ = &builder->facts;
    return builder;
  }

  void rewrite(const Op& op) override {
    require_inlined_and_lowered(op, module_, "lower-views");
    if (op.code == Opcode::call) return lower_call(op);
    if (op.code == Opcode::copy) fail(ErrorKind::argument, op.location, "lower-views needs finish-async to run first");
    if (op.info().family == Family::access) return lower_access(op);
    if (op.info().family != Family::view || op.code == Opcode::scratch) return copy(op);
    if (op.code != Opcode::extent) {
      views_[op.result()] = derive(op);
    } else if (parameter_of(module_, op.operands[0]) != nullptr) {
      copy(op);
    } else {
      map(op.result(), extent_of(mapping_of(op.operands[0]), op.attributes[0]));
    }
  }

  // ---- Arithmetic that broadcasts

  Value* number(int64_t value) { return builder().index(value); }
  Value* apply(Opcode code, Value* a, Value* b) {
    const Shape shape = broadcast_shapes(a->shape(), b->shape()).value_or(a->shape());
    return builder().op(code, {builder().broadcast(a, shape), builder().broadcast(b, shape)});
  }
  Value* apply(Opcode code, Value* a, int64_t b) { return apply(code, a, number(b)); }
  Value* add_product(Value* sum, Value* a, Value* b) { return apply(Opcode::add, sum, apply(Opcode::mul, a, b)); }
  Value* divide_up(Value* a, int64_t b) { return apply(Opcode::div, apply(Opcode::add, a, b - 1), b); }
  Value* within(Value* position, Value* extent) {
    return apply(Opcode::bit_and, apply(Opcode::le, number(0), position), apply(Opcode::lt, position, extent));
  }

  // ---- Views

  Mapping mapping_of(const Value* view) {
    if (views_.contains(view)) return views_.at(view);
    Mapping mapping{mapped(view), {}};
    const bool is_sized_at_run_time = view->op != nullptr && !view->op->operands.empty();
    for (size_t axis = 0; axis < view->type.rank(); ++axis)
      add_limit(mapping, view->type.rank(), axis,
                is_sized_at_run_time ? mapping.memory->op->operands[axis]
                                     : builder().op(Opcode::extent, {mapping.memory}, {int64_t(axis)}));
    return mapping;
  }

  void add_limit(Mapping& mapping, size_t rank, size_t axis, Value* extent) {
    Shape slopes(rank, 0);
    slopes[axis] = 1;
    mapping.limits.push_back({number(0), slopes, apply(Opcode::max, extent, number(0))});
  }

  // Each axis has a limit of its own, and the latest one gives its extent.
  static Value* extent_of(const Mapping& mapping, int64_t axis) {
    const auto own = [&](const Limit& limit) { return limit.slopes[axis] != 0; };
    return std::ranges::find_if(mapping.limits.rbegin(), mapping.limits.rend(), own)->extent;
  }

  // Moves the origin of an axis to `at`, and scales it by `step`.
  void shift(Mapping& mapping, size_t axis, Value* at, int64_t step) {
    for (Limit& limit : mapping.limits) {
      limit.base = add_product(limit.base, at, number(limit.slopes[axis]));
      limit.slopes[axis] = steeper(limit.slopes[axis], step);
    }
  }

  int64_t steeper(int64_t slope, int64_t step) const {
    if (step != 0 && std::abs(slope) > steepest / std::abs(step))
      fail(ErrorKind::unsupported, builder().location, "the steps and splits of one axis multiply to more than {}",
           steepest);
    return slope * step;
  }

  Mapping derive(const Op& op) {
    Mapping mapping = mapping_of(op.operands[0]);
    const size_t rank = op.result()->type.rank();
    const Values operands = mapped(std::span(op.operands).subspan(1));
    const auto each = [&](auto change) {
      for (Limit& limit : mapping.limits) change(limit.slopes);
    };
    if (op.code == Opcode::slice) {
      for (size_t axis = 0; axis < rank; ++axis) shift(mapping, axis, operands[axis], op.attributes[axis]);
      for (size_t axis = 0; axis < rank; ++axis) add_limit(mapping, rank, axis, operands[rank + axis]);
    } else if (op.code == Opcode::index) {
      shift(mapping, 0, operands[0], 0);
      each([](Shape& slopes) { slopes.erase(slopes.begin()); });
    } else if (op.code == Opcode::permute) {
      each([&](Shape& slopes) {
        const Shape old = slopes;
        for (size_t axis = 0; axis < rank; ++axis) slopes[axis] = old[op.attributes[axis]];
      });
    } else if (const int64_t axis = op.attributes[0]; op.code == Opcode::split) {
      const int64_t inner = op.attributes[1];
      Value* outer = divide_up(apply(Opcode::min, extent_of(mapping, axis), longest_slice), inner);
      each([&](Shape& slopes) { slopes.insert(slopes.begin() + axis, steeper(slopes[axis], inner)); });
      add_limit(mapping, rank, axis, outer);
      add_limit(mapping, rank, axis + 1, number(inner));
    } else {
      each([&](Shape& slopes) { slopes.insert(slopes.begin() + axis, 0); });
      add_limit(mapping, rank, axis, operands[0]);
    }
    return mapping;
  }

  // ---- Memory

  Parameter layout_of(const Value* memory) const {
    return memory->op != nullptr || !memory->type.is_view() ? Parameter{.layout = Layout::dense}
                                                            : module_.parameters[argument_index(memory)];
  }

  int64_t group_of(const Mapping& mapping) const {
    return layout_of(mapping.memory).panel != 0 ? rows_in_word(mapping.memory->dtype()) : 1;
  }

  // For packed memory the last stride leads from one panel to the next, and the one before from word to word.
  Values strides_of(const Mapping& mapping) {
    if (const Values& given = mapping.origin_and_strides; !given.empty()) return {given.begin() + 1, given.end()};
    const Parameter parameter = layout_of(mapping.memory);
    const size_t rank = mapping.memory->type.rank();
    Values strides(rank);
    for (size_t axis = rank; axis-- > 0;) {
      if (parameter.layout == Layout::panels && axis + 2 >= rank) {
        const int64_t group = group_of(mapping);
        Value* words = divide_up(mapping.limits[rank - 2].extent, mapping.counts_words ? 1 : group);
        strides[axis] = apply(Opcode::mul, axis + 1 == rank ? words : number(1), parameter.panel * group);
      } else if (axis + (parameter.layout == Layout::columns ? 2 : 1) == rank && parameter.layout != Layout::strided) {
        strides[axis] = number(1);
      } else if (parameter.layout == Layout::dense) {
        strides[axis] = apply(Opcode::mul, strides[axis + 1], mapping.limits[axis + 1].extent);
      } else {
        strides[axis] = builder().op(Opcode::stride, {mapping.memory}, {int64_t(axis)});
      }
    }
    return strides;
  }

  Value* offset_of(const Mapping& mapping, const Values& coordinates) {
    const Values strides = strides_of(mapping);
    const int64_t panel = layout_of(mapping.memory).panel, group = group_of(mapping);
    Value* offset = mapping.origin_and_strides.empty() ? number(0) : mapping.origin_and_strides[0];
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      Value* coordinate = coordinates[axis];
      if (panel != 0 && axis + 1 == strides.size()) {
        offset = add_product(offset, apply(Opcode::rem, coordinate, panel), number(group));
        coordinate = apply(Opcode::div, coordinate, panel);
      } else if (group > 1 && axis + 2 == strides.size() && !mapping.counts_words) {
        offset = apply(Opcode::add, offset, apply(Opcode::rem, coordinate, group));
        coordinate = apply(Opcode::div, coordinate, group);
      }
      offset = add_product(offset, coordinate, strides[axis]);
    }
    return offset;
  }

  // ---- Accesses

  // The view as a tile of this shape at `at` sees it: its limits have one slope for each axis of the tile.
  Mapping place(Mapping mapping, const Values& at, const Shape& shape) {
    const size_t leading = at.size() - shape.size();
    for (size_t axis = 0; axis < at.size(); ++axis)
      shift(mapping, axis, at[axis], axis >= leading && shape[axis - leading] > 1 ? 1 : 0);
    for (Limit& limit : mapping.limits)
      limit.slopes.erase(limit.slopes.begin(), limit.slopes.end() - std::ssize(shape));
    return mapping;
  }

  // The offset and mask of each element.
  std::pair<Value*, Value*> address(const Mapping& mapping, const Values& indices, const Shape& shape) {
    Values positions;
    Value* mask = builder().truth(true);
    for (const Limit& limit : mapping.limits) {
      Value* position = limit.base;
      for (size_t axis = 0; axis < indices.size(); ++axis)
        if (limit.slopes[axis] != 0) position = add_product(position, indices[axis], number(limit.slopes[axis]));
      mask = apply(Opcode::bit_and, mask, within(position, limit.extent));
      positions.push_back(position);
    }
    return {builder().broadcast(offset_of(mapping, positions), shape), builder().broadcast(mask, shape)};
  }

  // The first index of `count` that keeps to the limit, and the first after that which does not.
  std::pair<Value*, Value*> span_of(const Limit& limit, int64_t slope, int64_t count) {
    Value* extent = apply(Opcode::min, limit.extent, longest_slice);
    Value* base = slope > 0 ? limit.base : apply(Opcode::sub, apply(Opcode::sub, extent, 1), limit.base);
    slope = std::abs(slope);
    const int64_t reach = std::min(count, longest_slice / 2 / slope) * slope;
    base = apply(Opcode::max, base, -reach);
    Value* before = apply(Opcode::sub, number(0), apply(Opcode::min, base, number(0)));
    Value* room = apply(Opcode::max, apply(Opcode::min, apply(Opcode::sub, extent, base), reach), number(0));
    return {divide_up(before, slope), divide_up(room, slope)};
  }

  // Packed memory is strided only within a panel, or from panel to panel. Gives the columns that the window's last axis
  // spans, or 0 if it can have no window. A panel's own zeros may stand in for the pad.
  int64_t packed_columns(const Mapping& placed, const Shape& shape, bool pads_with_zero) {
    const int64_t panel = layout_of(placed.memory).panel;
    const Limit& columns = placed.limits[placed.memory->type.rank() - 1];
    const auto moves = [](const Limit& limit) { return limit.slopes.back() != 0; };
    if (shape.empty() || !pads_with_zero || columns.slopes.back() != 1 ||
        std::ranges::count(columns.slopes, 0) + 1 != std::ssize(shape) ||
        std::ranges::count_if(placed.limits, moves) != 1)
      return 0;
    const int64_t aligned = std::gcd((*facts_)(columns.base).divisor, panel);
    if (shape.back() <= aligned) return shape.back();
    return aligned == panel && shape.back() % panel == 0 && shape.size() < max_rank ? panel : 0;
  }

  // Nothing if the elements that exist are no strided box.
  std::optional<Box> box_of(const Mapping& placed, const Shape& shape) {
    Value* inside = builder().truth(true);
    Values strides(shape.size(), number(0)), begins = strides, ends, origin;
    for (const int64_t extent : shape) ends.push_back(number(extent));
    const Values memory_strides = strides_of(placed);
    for (const Limit& limit : placed.limits) {
      const auto moving = std::ssize(shape) - std::ranges::count(limit.slopes, 0);
      if (moving > 1) return std::nullopt;
      if (moving == 0) inside = apply(Opcode::bit_and, inside, within(limit.base, limit.extent));
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (limit.slopes[axis] == 0) continue;
        const auto [begin, end] = span_of(limit, limit.slopes[axis], shape[axis]);
        begins[axis] = apply(Opcode::max, begins[axis], begin);
        ends[axis] = apply(Opcode::min, end, ends[axis]);
        if (origin.size() < memory_strides.size())
          strides[axis] = add_product(strides[axis], memory_strides[origin.size()], number(limit.slopes[axis]));
      }
      origin.push_back(limit.base);
    }
    return Box{inside, offset_of(placed, origin), strides, begins, ends};
  }

  // Says whether the tile is a matrix that starts at a word, and whose rows end only where the memory's do.
  bool count_words(Mapping& placed, Shape& shape) {
    const int64_t group = group_of(placed);
    Limit& rows = placed.limits[placed.memory->type.rank() - 2];
    const auto moves = [&](const Limit& limit) { return &limit != &rows && limit.slopes[0] != 0; };
    if (shape.size() != 2 || shape[1] == 1 || rows.slopes != Shape{shape[0] > 1 ? 1 : 0, 0} ||
        std::ranges::any_of(placed.limits, moves) || (*facts_)(rows.base).divisor % group != 0 ||
        placed.limits[placed.memory->type.rank() - 1].slopes[1] == 0)
      return false;
    rows.base = apply(Opcode::div, rows.base, group);
    rows.extent = divide_up(rows.extent, group);
    shape[0] = ceil_div(shape[0], group);
    return placed.counts_words = true;
  }

  Value* window(Mapping placed, Shape shape, bool pads_with_zero) {
    const int64_t group = group_of(placed);
    if (group > 1 && !count_words(placed, shape)) return nullptr;
    std::optional<Box> box = box_of(placed, shape);
    if (!box) return nullptr;
    auto& [inside, offset, strides, begins, ends] = *box;
    const size_t rank = placed.memory->type.rank();
    if (layout_of(placed.memory).panel != 0 &&
        std::ranges::count(placed.limits[rank - 1].slopes, 0) != std::ssize(shape)) {
      const int64_t columns = packed_columns(placed, shape, pads_with_zero);
      if (columns == 0) return nullptr;
      begins.back() = divide_up(begins.back(), columns);
      ends.back() = divide_up(ends.back(), columns);
      shape.back() /= columns;
      shape.push_back(columns * group);
      strides.push_back(number(1));
      begins.push_back(number(0));
      ends.push_back(number(columns * group));
    }
    Values operands = box->operands();
    operands.insert(operands.begin(), placed.memory);
    return builder().build({Opcode::window, operands, {}, Type::tile({}, shape)});
  }

  void lower_access(const Op& op) {
    Mapping mapping = mapping_of(op.operands[0]);
    Values indices = mapped(std::span(op.operands).subspan(1, op.operands[0]->type.rank()));
    Value* last = op.operands.size() > 1 ? mapped(op.operands.back()) : nullptr;  // the pad or the values, if any
    const Shape& shape = op.code == Opcode::prefetch ? op.attributes
                         : op.results.empty()        ? op.operands.back()->shape()
                                                     : op.result()->shape();
    const bool reads = op.info().effect == Effect::reads, writes = op.info().effect == Effect::writes;
    const bool scattered = op.code == Opcode::gather || op.code == Opcode::scatter || op.code == Opcode::atomic;
    if (!scattered) {
      mapping = place(mapping, indices, shape);
      Value* box = op.code == Opcode::valid ? nullptr : window(mapping, shape, !reads || uniform_constant(last) == 0);
      if (op.code == Opcode::prefetch) {
        if (box != nullptr) builder().op(Opcode::touch, {box});
        return;
      }
      if (box != nullptr) {
        Value* result = builder().op(reads ? Opcode::read : Opcode::write, {box, last});
        if (reads)
          map(op.result(), group_of(mapping) > 1 ? builder().build({Opcode::unpack, {result}, {}, op.result()->type})
                                                 : builder().reshape(result, shape));
        return;
      }
      indices.clear();
      for (int64_t axis = 0; axis < std::ssize(shape); ++axis)
        indices.push_back(builder().build({Opcode::iota, {}, {axis}, Type::tile(i64, shape)}));
    }
    // An index that is -1 under a mask would hide that the others are contiguous.
    Value* is_on = builder().truth(true);
    if (const Value* first = op.operands[scattered ? 1 : 0];
        !indices.empty() && first->is(Opcode::select) && uniform_constant(first->op->operands[2]) == -1) {
      is_on = mapped(first->op->operands[0]);
      indices[0] = mapped(first->op->operands[1]);
    }
    const auto [offsets, mask] = address(mapping, indices, shape);
    if (!reads && !writes) return map(op.result(), mask);
    const Opcode code = reads ? Opcode::read_at : op.results.empty() ? Opcode::write_at : Opcode::atomic_at;
    Value* result =
        builder().build({code, {mapping.memory, offsets, apply(Opcode::bit_and, mask, is_on), last}, {}, {}, op.text});
    if (result != nullptr) map(op.result(), result);
  }

  // ---- Functions

  void lower_call(const Op& op) {
    Values operands, boxes;
    for (const Value* old : op.operands) {
      if (!old->type.is_view()) {
        operands.push_back(mapped(old));
        continue;
      }
      const Mapping mapping = mapping_of(old);
      const std::optional<Box> box = box_of(mapping, Shape(old->type.rank(), longest_slice));
      if (!box || layout_of(mapping.memory).panel != 0)
        fail(ErrorKind::unsupported, op.location,
             "the function {} is not inlined, and so cannot take a view that is split or packed", op.text);
      operands.push_back(
          builder().build({Opcode::window, {mapping.memory, builder().truth(true), number(0)}, {}, Type::tile({})}));
      std::ranges::copy(box->operands(), std::back_inserter(boxes));
      for (int64_t axis = 0; axis < std::ssize(old->shape()); ++axis) boxes.push_back(extent_of(mapping, axis));
    }
    operands.insert(operands.end(), boxes.begin(), boxes.end());
    Value* result =
        builder().build({Opcode::call, operands, {}, op.results.empty() ? Type() : op.result()->type, op.text});
    if (result != nullptr) map(op.result(), result);
  }

  Mapping receive(Value* parameter) {
    const size_t rank = parameter->type.rank();
    parameter->type = {Type::Kind::window, parameter->dtype(), {}, parameter->type.writable};
    const auto take = [&](size_t count, DType type = i64) {
      Values taken;
      while (taken.size() < count) taken.push_back(builder().block().add_argument(Type::tile(type)));
      return taken;
    };
    Value* inside = take(1, boolean)[0];
    Mapping mapping{parameter, {}, take(1 + rank)};
    const Values begins = take(rank), ends = take(rank), extents = take(rank);
    for (size_t axis = 0; axis < rank; ++axis) add_limit(mapping, rank, axis, ends[axis]);
    for (size_t axis = 0; axis < rank; ++axis) {
      add_limit(mapping, rank, axis, ends[axis]);
      mapping.limits.back().base = builder().op(Opcode::neg, {begins[axis]});
    }
    for (size_t axis = 0; axis < rank; ++axis) add_limit(mapping, rank, axis, extents[axis]);
    mapping.limits.push_back({number(0), Shape(rank, 0), builder().cast(inside, i64)});
    return mapping;
  }

  void rewrite_body(const Block& body, const Values& parameters) override {
    views_.clear();
    for (size_t index = 0; index < parameters.size() && &body != module_.kernel.body.get(); ++index)
      if (parameters[index]->type.is_view()) views_[body.argument(index)] = receive(parameters[index]);
    Rewriter::rewrite_body(body, parameters);
  }

  const Module& module_;
  FactFinder* facts_ = nullptr;
  std::unordered_map<const Value*, Mapping> views_;
};

}  // namespace

void lower_views(Module& module) {
  ViewLowerer(module).run(module);
  remove_dead_code(module);
}

}  // namespace tegula::passes
