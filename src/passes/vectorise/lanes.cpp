#include "passes/vectorise/lanes.hpp"

#include <algorithm>

namespace tegula::passes {
namespace {

using namespace ir;

constexpr int64_t steepest = 1 << 16;

std::optional<Opcode> reduction_by(Opcode combiner) {
  if (combiner == Opcode::add) return Opcode::reduce_sum;
  if (combiner == Opcode::max) return Opcode::reduce_max;
  if (combiner == Opcode::min) return Opcode::reduce_min;
  return std::nullopt;
}

}  // namespace

Shape Lanes::wide(Shape own) const {
  own.insert(own.end(), shape_.begin(), shape_.end());
  return own;
}

std::optional<Lanes::Affine> Lanes::affine(Value* value) const {
  if (value->type == Type::tile(i64)) return Affine{value, Shape(shape_.size(), 0)};
  const auto found = affines_.find(value);
  return found != affines_.end() ? std::optional(found->second) : std::nullopt;
}

Value* Lanes::positions(size_t axis) {
  Value* iota = build_.build({Opcode::iota, {}, {static_cast<int64_t>(axis)}, Type::tile(i64, shape_)});
  Affine& form = affines_[iota] = {build_.index(0), Shape(shape_.size(), 0)};
  form.slopes[axis] = 1;
  return iota;
}

Value* Lanes::numbers() {
  Value* number = positions(0);
  for (size_t axis = 1; axis < shape_.size(); ++axis)
    number = apply(Opcode::add, {apply(Opcode::mul, number, shape_[axis]), positions(axis)});
  return number;
}

Value* Lanes::shared(Value* tile) const {
  if (tile->type.is_scalar()) return tile;
  Shape shape = tile->shape();
  shape.resize(shape.size() + shape_.size(), 1);
  return build_.reshape(tile, shape);
}

Value* Lanes::stretch(Value* value, const Shape& own) {
  Value* stretched = build_.broadcast(value, wide(own));
  if (const std::optional<Affine> form = affine(value); form && own.empty()) affines_[stretched] = *form;
  return stretched;
}

std::optional<Lanes::Affine> Lanes::affine_result(Opcode code, const Values& operands) const {
  if (code != Opcode::add && code != Opcode::sub && code != Opcode::mul && code != Opcode::neg) return std::nullopt;
  const std::optional<Affine> a = affine(operands.front()), b = affine(operands.back());
  if (!a || !b) return std::nullopt;
  int64_t first = code == Opcode::neg ? 0 : 1, second = code == Opcode::add ? 1 : -1;
  if (code == Opcode::mul) {
    const std::optional<Word> left = uniform_constant(operands[0]), right = uniform_constant(operands[1]);
    if (!left && !right) return std::nullopt;
    first = right.value_or(0);
    second = left.value_or(0);
  }
  Shape slopes;
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    const __int128 slope = __int128{first} * a->slopes[axis] + __int128{second} * b->slopes[axis];
    if (slope < -steepest || slope > steepest) return std::nullopt;
    slopes.push_back(static_cast<int64_t>(slope));
  }
  return Affine{build_.op(code, code == Opcode::neg ? Values{a->base} : Values{a->base, b->base}), slopes};
}

Value* Lanes::apply(Opcode code, Values operands, DType declared) {
  Shape shape;
  for (const Value* operand : operands) shape = broadcast_shapes(shape, operand->shape()).value_or(shape);
  const std::optional<Affine> form = shape == shape_ ? affine_result(code, operands) : std::nullopt;
  for (Value*& operand : operands) operand = build_.broadcast(operand, shape);
  Value* result = build_.build({code, std::move(operands), {}, Type::tile(declared, shape)});
  if (form) affines_[result] = *form;
  return result;
}

Value* Lanes::both(Value* a, Value* b) { return a == nullptr ? b : b == nullptr ? a : apply(Opcode::bit_and, {a, b}); }

Value* Lanes::select(Value* mask, Value* a, Value* b) {
  return mask == nullptr ? a : apply(Opcode::select, {mask, a, b});
}

Value* Lanes::within(Value* index, Value* extent) {
  return both(apply(Opcode::le, {build_.index(0), index}), apply(Opcode::lt, {index, extent}));
}

Value* Lanes::identity(Opcode combiner, DType type) const {
  const auto number = [&](int value, double real) {
    return is_float(type) ? float_word(real, type) : integer_word(value, type);
  };
  const Word word = combiner == Opcode::max       ? lowest(type)
                    : combiner == Opcode::min     ? highest(type)
                    : combiner == Opcode::mul     ? number(1, 1)
                    : combiner == Opcode::bit_and ? number(-1, 0)
                                                  : number(0, -0.0);
  return build_.constant(word, Type::tile(type));
}

Value* Lanes::part(Value* line, int64_t first, int64_t count) const {
  return build_.build({Opcode::extract, {line}, {first, 1}, Type::tile(line->dtype(), {count})});
}

Value* Lanes::fold(Opcode combiner, Value* tile) {
  if (const std::optional<Opcode> reduction = reduction_by(combiner)) {
    while (!tile->type.is_scalar()) tile = build_.op(*reduction, {tile}, {0});
    return tile;
  }
  const int64_t count = tile->shape()[0], half = count / 2;
  if (count == 1) return build_.reshape(tile, {});
  Value* pairs = fold(combiner, apply(combiner, {part(tile, 0, half), part(tile, half, half)}));
  return count % 2 == 0 ? pairs : apply(combiner, {pairs, fold(combiner, part(tile, count - 1, 1))});
}

// The greatest of its bits and the others' zeros.
Value* Lanes::pick(Value* tile, Value* mask) {
  const DType bits = bits_type(tile->dtype());
  const auto as = [&](Value* value, DType type) {
    return value->dtype() == type ? value : apply(Opcode::bitcast, {value}, type);
  };
  return as(fold(Opcode::max, select(mask, as(tile, bits), identity(Opcode::max, bits))), tile->dtype());
}

Value* Lanes::across(Opcode combiner, Value* tile, int64_t run) {
  const int64_t runs = ceil_div(count(), run), missing = runs * run - count();
  Value* line = build_.reshape(tile, {count()});
  if (missing > 0)
    line = build_.op(Opcode::concat, {line, build_.broadcast(identity(combiner, tile->dtype()), {missing})}, {0});
  Value* totals =
      build_.op(reduction_by(combiner).value_or(Opcode::reduce_sum), {build_.reshape(line, {runs, run})}, {1});
  line = build_.reshape(build_.broadcast(build_.reshape(totals, {runs, 1}), {runs, run}), {runs * run});
  return build_.reshape(part(line, 0, count()), shape_);
}

}  // namespace tegula::passes
