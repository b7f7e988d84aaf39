// A tile is spread over the threads of a task, by a Layout. An op's code is a loop in which each thread goes through
// its own elements, so the question throughout is how a thread gets an element that it needs:
//
// - Most tiles are lazy. Their expression is written where it is used, in the user's layout, and a rearrangement only
//   changes the index that is asked for.
// - A tile that lies in registers serves a reader of the same layout directly.
// - Any other reader needs elements that other threads hold. The tile is then staged in shared memory, ahead of the
//   loop that is being written.
//
// What is staged lasts only until the end of the op.

#include "backends/gpu/codegen/tiles.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "backends/gpu/codegen/arithmetic.hpp"
#include "backends/gpu/codegen/ops.hpp"
#include "backends/gpu/matmul/mma.hpp"

namespace tegula::gpu {

using namespace ir;

namespace {

constexpr int64_t most_register_bytes = 4 * most_slots;

Shape inverse(const Shape& axes, size_t rank) {
  Shape result(rank, no_axis);
  for (size_t axis = 0; axis < axes.size(); ++axis)
    if (axes[axis] != no_axis) result[axes[axis]] = static_cast<int64_t>(axis);
  return result;
}

bool is_uniform(const Value* tile) {
  return uniform_constant(tile) || (tile->is(Opcode::broadcast) && is_single(tile->op->operands[0]));
}

// Of an `extract` that leaves each thread the same slots of its operand.
std::optional<Layout> layout_of_part(const Op& extract, const Layout& whole) {
  const Shape &from = extract.operands[0]->shape(), &to = extract.result()->shape();
  std::optional<Layout> layout = whole;
  for (size_t axis = 0; layout && axis < from.size(); ++axis) {
    if (extract.attributes[from.size() + axis] != 1) return std::nullopt;
    if (to[axis] != from[axis]) layout = layout->narrowed(axis, extract.attributes[axis], to[axis]);
  }
  return layout;
}

// Of a reshape or an unpack: where an element of the result is among its operand's, in row-major order.
Text offset_in_operand(const Op& op, const Point& point) {
  const Shape& shape = op.result()->shape();
  if (op.code == Opcode::reshape) return point.offset(row_major_strides(shape));
  return fmt::format("(({0}) / {2} * {3} + ({1})) * {2} + ({0}) % {2}", point.index[0], point.index[1],
                     rows_in_word(op.result()->dtype()), shape[1]);
}

}  // namespace

std::optional<size_t> contiguous_axis(const Value* value) {
  if (value->is(Opcode::window)) {
    const Window window(value);
    for (size_t axis = window.strides.size(); axis-- > 0;)
      if (value->shape()[axis] > 1 && uniform_constant(window.strides[axis]) == 1) return axis;
    return std::nullopt;
  }
  if (value->op == nullptr || value->op->operands.empty()) return std::nullopt;
  const Op& op = *value->op;
  if (op.code == Opcode::read || is_elementwise(op.code)) return contiguous_axis(op.operands[0]);
  const std::optional<Shape> axes = operand_axes(op);
  if (!axes && keeps_rows(op) && contiguous_axis(op.operands[0]) == op.operands[0]->type.rank() - 1)
    return value->type.rank() - 1;
  const std::optional<size_t> inner = axes ? contiguous_axis(op.operands[0]) : std::nullopt;
  return inner ? std::optional(inverse(*axes, op.operands[0]->type.rank())[*inner]) : std::nullopt;
}

void Tiles::set(const Value* value, const Registers& registers) {
  if (is_single(value)) set(value, registers.array + "[0]");
  else pinned_.insert_or_assign(value, registers);
}

const Registers* Tiles::find(const Value* value) const {
  const auto found = pinned_.find(value);
  return found != pinned_.end() ? &found->second : nullptr;
}

Text Tiles::element(const Value* value, const Point& point) {
  if (const auto found = singles_.find(value); found != singles_.end()) return found->second;
  const auto in_memory = [&] {
    ahead([&] { stage(value); });
    reads(staged_.at(value).area);
    return staged_.at(value).at(point);
  };
  if (const Registers* own = find(value)) return own->layout == point.layout ? own->at(point) : in_memory();
  const Op& op = *value->op;
  if (op.info().family == Family::rearrange) return rearranged(op, point);
  if (op.info().family != Family::source && !is_single(value)) {
    // Anything else that is read at several places would be computed at each.
    if (!point.layout && op.code != Opcode::read && op.code != Opcode::cast) return in_memory();
    if (point.layout && (op.code == Opcode::read || !uses.has_one_consumer(value))) {
      Registers held;
      ahead([&] { held = in_layout(value, *point.layout); });
      return held.at(point);
    }
  }
  if (computed_ == nullptr) return compute(op, point);
  const std::pair key(value, point.index);
  if (!computed_->contains(key)) computed_->emplace(key, compute(op, point));
  return computed_->at(key);
}

bool Tiles::is_computed(const Value* value) const {
  if (value->op == nullptr || find(value) != nullptr) return false;
  return value->is(Opcode::reshape) ? is_computed(value->op->operands[0]) : is_elementwise(value->op->code);
}

Text Tiles::rearranged(const Op& op, const Point& point) {
  const Value* operand = op.operands[0];
  const Shape& from = operand->shape();
  if (is_single(operand)) return single(operand);
  if (const std::optional<Shape> axes = operand_axes(op)) {
    const Point source = point.moved(*axes, from.size());
    // What is broadcast is computed once, and not for each element that it reaches.
    if (op.code != Opcode::broadcast || !source.layout || !is_computed(operand)) return element(operand, source);
    Registers held;
    ahead([&] { held = in_layout(operand, *source.layout); });
    return held.at(source);
  }
  if (const std::optional<Layout> whole = op.code == Opcode::extract ? own_layout(operand) : std::nullopt;
      whole && point.layout && point.layout == layout_of_part(op, *whole))
    return element(operand, point.in_whole(*whole, std::span(op.attributes).first(from.size())));
  Point source{Texts(from.size(), "0")};
  const Text flat = op.code == Opcode::extract ? "" : offset_in_operand(op, point);
  const Shape strides = row_major_strides(from);
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) continue;
    const Text index = op.code != Opcode::extract ? fmt::format("({}) / {} % {}", flat, strides[axis], from[axis])
                                                  : plus(std::to_string(op.attributes[axis]),
                                                         times(point.index[axis], op.attributes[from.size() + axis]));
    source.index[axis] = index.find(' ') == Text::npos ? index : out.let(i32, index, "at");
  }
  return element(operand, source);
}

// A rough exp multiplies its operand by a constant anyway, which can take in a factor that all elements share.
Text Tiles::compute_exp(const Value* exponent, const Point& point) {
  const bool is_lazy = !is_single(exponent) && find(exponent) == nullptr && uses.has_one_consumer(exponent);
  if (!is_lazy || !exponent->is(Opcode::mul) || !is_uniform(exponent->op->operands[1]))
    return arithmetic(Opcode::exp, f32, {element(exponent, point)});
  const Values& factors = exponent->op->operands;
  return fmt::format("exp_of_product({}, {})", element(factors[0], point), element(factors[1], point));
}

bool Tiles::fits_in_i32(const Value* value) {
  constexpr int64_t limit = std::numeric_limits<int32_t>::max();
  return value->dtype() == i64 && facts(value).least >= -limit && facts(value).greatest <= limit;
}

bool Tiles::suits_i32(const Op& op) {
  using enum Opcode;
  const auto fits = [&](const Value* value) { return fits_in_i32(value); };
  if (op.code == select) return fits(op.operands[1]) && fits(op.operands[2]);
  return std::ranges::count(std::array{add, sub, mul, div, rem, min, max, eq, ne, lt, le}, op.code) > 0 &&
         std::ranges::all_of(op.operands, fits) && (op.result()->dtype() == boolean || fits(op.result()));
}

Text Tiles::compute(const Op& op, const Point& point) {
  const Value* value = op.result();
  const DType type = value->dtype();
  if (op.code == Opcode::constant) {
    if (op.attributes.size() == 1) return literal(op.attributes[0], type);
    if (!tables_.contains(value)) {
      Texts elements;  // as bits, since an infinity is no constant expression
      for (const Word word : op.attributes) {
        uint64_t bits = 0;
        write_word(reinterpret_cast<std::byte*>(&bits), type, word);
        elements.push_back(fmt::format("{:#x}", bits));
      }
      tables_[value] = out.define_table(bits_type(type), elements);
    }
    ++table_reads_;
    const Text bits = fmt::format("{}[{}]", tables_.at(value), point.offset(row_major_strides(value->shape())));
    return out.let(type, from_bits(bits, type));
  }
  if (op.code == Opcode::iota) return out.let(type, point.index[op.attributes[0]]);
  if (op.code == Opcode::read) return read_element(*this, op, point);
  if (op.code == Opcode::exp) return out.let(type, compute_exp(op.operands[0], point), value->name);
  Texts operands;
  for (const Value* operand : op.operands) operands.push_back(element(operand, point));
  if (suits_i32(op)) {
    for (Text& operand : operands) operand = known(operand) ? operand : "(i32)" + operand;
    return out.let(type, arithmetic(op.code, i32, operands), value->name);
  }
  const DType from = op.operands.back()->dtype();
  return out.let(type,
                 op.code == Opcode::cast      ? cast(operands[0], from, type)
                 : op.code == Opcode::bitcast ? from_bits(bits_of(operands[0], from), type)
                                              : arithmetic(op.code, from, operands),
                 value->name);
}

Registers Tiles::in_layout(const Value* value, const Layout& layout) {
  if (const Registers* own = find(value); own != nullptr && own->layout == layout) return *own;
  const std::pair key(value, layout);
  if (!cached_.contains(key)) cached_.emplace(key, copy_of(value, layout));
  return cached_.at(key);
}

Registers Tiles::copy_of(const Value* value, const Layout& layout) {
  const bool is_lazy = !singles_.contains(value) && find(value) == nullptr && !cached_.contains({value, layout});
  if (is_lazy && value->is(Opcode::read)) return read_tile(*this, *value->op, layout);
  Registers copy = declare(value->dtype(), layout, value->name);
  const Digit run = layout.run();
  if (is_lazy && out.dialect.has_tensor_cores() && value->is(Opcode::cast) && is_half(value->dtype()) &&
      value->op->operands[0]->dtype() == f32 && run.size % 2 == 0 && value->shape()[run.axis] % 2 == 0) {
    const auto round_pair = [&](const Point& first) {
      const Point second = along(first, "1");
      const Text low = element(value->op->operands[0], first), high = element(value->op->operands[0], second);
      const Text pair = out.let(u32, fmt::format("{}_pair({}, {})", value->dtype(), low, high), "pair");
      out.line("{} = {}, {} = {} >> 16;", copy.at(first), pair, copy.at(second), pair);
    };
    each(layout, value->shape(), round_pair, 2, Overhang::harmless);
    return copy;
  }
  const auto assign = [&](const Point& point) {
    const bool computes = is_lazy && is_elementwise(value->op->code);
    out.line("{} = {};", copy.at(point), computes ? compute(*value->op, point) : element(value, point));
  };
  each(layout, value->shape(), assign, 1, Overhang::harmless);
  return copy;
}

Registers Tiles::declare(DType type, const Layout& layout, std::string_view hint) {
  const int64_t slots = layout.slot_count(), bytes = slots * bytes_of(type);
  if (bytes <= most_register_bytes) return {out.variable(name_of(type), hint, slots, bytes_of(type)), layout};
  const Area area = memories.allocate(name_of(type), bytes * team.threads, Memories::Wish::far, hint);
  return {fmt::format("({} + thread * {})", area.pointer, slots), layout};
}

// Rows are padded so that a column does not lie in one bank.
Staged Tiles::make_room(DType type, const Shape& shape) {
  Shape padded = shape;
  if (const size_t axis = last_long_axis(shape); axis > 0 && shape[axis] * bytes_of(type) % (2 * vector_bytes) == 0)
    padded[axis] += vector_bytes / bytes_of(type);
  return {memories.allocate(name_of(type), element_count(padded) * bytes_of(type), Memories::Wish::temporary, "staged"),
          row_major_strides(padded)};
}

void Tiles::store(const Value* value, const Area& area, const std::function<Text(const Point&)>& place) {
  const Registers registers = in_layout(value, layout_of(value));
  out.accessing({{area, true}}, [&] {
    out.when(owns(registers.layout), [&] {
      each(registers.layout, value->shape(),
           [&](const Point& point) { out.line("{} = {};", place(point), registers.at(point)); });
    });
  });
}

Registers Tiles::load(const Staged& staged, const Value* value, const Layout& layout) {
  Registers tile = declare(value->dtype(), layout, value->name);
  each(layout, value->shape(), [&](const Point& point) {
    reads(staged.area);
    out.line("{} = {};", tile.at(point), staged.at(point));
  });
  return tile;
}

Staged Tiles::stage(const Value* value) {
  if (!staged_.contains(value)) {
    const Staged staged = make_room(value->dtype(), value->shape());
    store(value, staged.area, [&](const Point& point) { return staged.at(point); });
    staged_.emplace(value, staged);
  }
  return staged_.at(value);
}

std::optional<Layout> Tiles::carried_layout(const Op& op, size_t index) {
  for (auto region = op.regions.rbegin(); region != op.regions.rend(); ++region) {
    const auto yielded = std::span((*region)->terminator().operands).last(op.results.size());
    if (std::optional<Layout> layout = own_layout(yielded[index])) return layout;
  }
  return std::nullopt;
}

std::optional<Layout> Tiles::own_layout(const Value* value) {
  if (is_single(value)) return std::nullopt;
  if (const Registers* own = find(value); own != nullptr && !own_layouts_.contains(value) && value->op == nullptr)
    return own->layout;
  // A value that is met again on the way round a loop has none yet.
  if (const auto [known, is_new] = own_layouts_.try_emplace(value); !is_new) return known->second;
  std::optional<Layout> layout;
  if (const Op* op = value->op; op == nullptr) {
    if (const Op* owner = value->block->parent; owner != nullptr && owner->code != Opcode::phase)
      layout =
          own_layout(owner->result(argument_index(value) + owner->results.size() - value->block->arguments.size()));
  } else if (!op->regions.empty()) {
    const auto index = std::ranges::find(op->results, value, &std::unique_ptr<Value>::get) - op->results.begin();
    layout = carried_layout(*op, static_cast<size_t>(index));
  } else if (op->code == Opcode::mma) {
    layout = product_layout(*this, *op);
  } else if (op->info().family == Family::reduce && op->code != Opcode::prefix_sum) {
    layout = reduction_layout(*this, *op);
  } else if (is_elementwise(op->code) || op->code == Opcode::read_at) {
    for (const Value* operand : op->operands)
      if (!layout && operand->type.is_tile()) layout = own_layout(operand);
  } else if (op->code == Opcode::extract) {
    layout = own_layout(op->operands[0]);
    if (layout) layout = layout_of_part(*op, *layout);
  } else if (const std::optional<Shape> axes = op->code == Opcode::broadcast ? std::nullopt : operand_axes(*op)) {
    layout = own_layout(op->operands[0]);
    if (layout) layout = layout->moved(inverse(*axes, op->operands[0]->type.rank()));
  }
  return own_layouts_[value] = layout;
}

Layout Tiles::layout_of(const Value* value) {
  if (const Registers* own = find(value)) return own->layout;
  return own_layout(value).value_or(
      blocked(value->shape(), contiguous_axis(value).value_or(last_long_axis(value->shape()))));
}

Layout Tiles::blocked(const Shape& shape, size_t fast_axis, int64_t across) const {
  return Layout::blocked(shape, team.threads, run_, fast_axis, across);
}

Texts Tiles::first_index(const Layout& layout, size_t rank) const {
  Texts index(rank, "0");
  int64_t weight = 1;
  for (const auto& [size, axis, step] : layout.threads) {
    Text digit = weight == 1 ? "thread" : fmt::format("thread / {}", weight);
    if ((weight *= size) < team.threads) digit += fmt::format(" % {}", size);
    if (axis != no_axis) index[axis] = plus(index[axis], times(digit, step));
  }
  return index;
}

void Tiles::each(const Layout& layout, const Shape& shape, const Visit& visit, int64_t run, Overhang overhang) {
  Computed computed;
  Computed* const outer = std::exchange(computed_, &computed);
  Point point{first_index(layout, shape.size()), layout, Texts(layout.slots.size())};
  const std::function<void(size_t)> descend = [&](size_t places) {
    if (places > 0) {
      const Digit& digit = layout.slots[places - 1];
      const int64_t together = places == 1 ? run : 1;
      return out.loop(digit.size / together, layout.slot_count() <= most_slots, [&](const Text& counter) {
        point.digits[places - 1] = times(counter, together);
        point.index[digit.axis] = plus(point.index[digit.axis], times(counter, together * digit.step));
        descend(places - 1);
      });
    }
    Text inside;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      Text& index = point.index[axis];
      if (index.find(' ') != Text::npos) index = out.let(i32, index, "at");
      if (layout.reach(axis) > shape[axis]) inside = both(inside, fmt::format("{} < {}", index, shape[axis]));
    }
    if (overhang == Overhang::skipped || inside.empty()) return out.when(inside, [&] { visit(point); });
    const size_t earlier_reads = accesses_->size() + table_reads_;
    out.block("", [&] { visit(point); });
    if (accesses_->size() + table_reads_ != earlier_reads) out.guard_last(inside);
  };
  reading([&] {
    if (layout.slots.empty()) out.loop(1, true, [&](const Text& /*zero*/) { descend(0); });
    else descend(layout.slots.size());
  });
  computed_ = outer;
}

void Tiles::each_in_order(const Shape& shape, const Visit& visit, Point point) {
  const size_t axis = point.index.size();
  out.loop(axis < shape.size() ? shape[axis] : 1, false, [&](const Text& index) {
    if (axis < shape.size()) point.index.push_back(index);
    if (point.index.size() == shape.size()) visit(point);
    else each_in_order(shape, visit, point);
  });
}

Point Tiles::along(Point point, const Text& step) {
  if (step == "0") return point;
  Text& index = point.index[point.layout->slots[0].axis];
  index = '(' + plus(index, step) + ')';
  point.digits[0] = plus(point.digits[0], step);
  return point;
}

Text Tiles::owns(const Layout& layout) {
  int64_t weight = 1, mask = 0;
  for (const Digit& digit : layout.threads) {
    if (digit.axis == no_axis) mask |= (digit.size - 1) * weight;
    weight *= digit.size;
  }
  return mask == 0 ? "" : fmt::format("(thread & {}) == 0", mask);
}

void Tiles::reading(const std::function<void()>& body) {
  Accesses accesses;
  Accesses* const outer = std::exchange(accesses_, &accesses);
  Statements statements = out.apart(body);
  accesses_ = outer;
  if (accesses.empty()) return out.add_all(std::move(statements));
  out.add({.kind = Statement::Kind::access, .body = std::move(statements), .accesses = std::move(accesses)});
}

void Tiles::ahead(const std::function<void()>& body) {
  if (accesses_ == nullptr) return body();
  Computed* const computed = std::exchange(computed_, nullptr);
  Accesses* const accesses = std::exchange(accesses_, nullptr);
  out.ahead(body);
  std::tie(computed_, accesses_) = std::pair(computed, accesses);
}

void Tiles::in_region(const std::function<void()>& body) {
  end_op();
  auto outside = cached_;
  body();
  end_op();
  cached_ = std::move(outside);
}

void Tiles::end_op() {
  staged_.clear();
  memories.release_temporaries();
}

}  // namespace tegula::gpu
