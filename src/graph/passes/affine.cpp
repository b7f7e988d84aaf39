#include "graph/passes/affine.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tegula::graph {
namespace {

using ir::Opcode;
using ops::Tensor;

bool is_single(Tensor x) { return product(x.shape()) == 1; }
bool is_cast(Value value, DType to) { return value->is(Opcode::cast) && value->dtype == to; }

// Whether each of these i32 elements is one that the type has.
bool is_within(Value value, DType type) {
  value = root_of(value);
  if (value->op != Op::known) return is_cast(value, i32) && value->operands[0]->dtype == type;
  return std::ranges::all_of(value->elements(), [&](const Dim& element) {
    return element.is_constant() && integer_word(*element.constant(), type) == element;
  });
}

// A parameter that varies can follow only a transpose.
std::optional<Affine> through_view(Tensor view) {
  const Value node = view.value();
  const std::optional<Affine> x = as_affine(view.with(node->operands[0]));
  if (!x || (node->op != Op::transpose && !x->is_uniform())) return std::nullopt;
  const auto viewed = [&](Tensor part) { return part.with(part.builder().viewed_as(part.value(), node)); };
  const auto follow = [&](Tensor parameter) {
    return node->op == Op::transpose ? viewed(parameter) : parameter.reshape(Dims(node->rank(), 1));
  };
  return Affine{viewed(x->bytes), follow(x->zero), x->scale ? std::optional(follow(*x->scale)) : std::nullopt};
}

}  // namespace

bool Affine::is_uniform() const { return is_single(zero) && (!scale || is_single(*scale)); }

bool Affine::varies_along(int64_t axis) const { return zero.extent(axis) != 1 || (scale && scale->extent(axis) != 1); }

std::optional<Affine> as_affine(Tensor x) {
  Value value = x.value();
  if (value->dtype != f32 && value->dtype != i32) return std::nullopt;
  if (value->is_view()) return through_view(x);
  // Peels off a product or a difference, and gives its second operand.
  const auto peel = [&](Opcode code) {
    return value->is(code) ? unbroadcast(std::exchange(value, value->operands[0])->operands[1]) : nullptr;
  };
  const bool is_real = value->dtype == f32;
  const Value scale = is_real ? peel(Opcode::mul) : nullptr;
  if (is_real && !is_cast(value, f32)) return std::nullopt;
  if (is_real) value = value->operands[0];
  const Value zero = peel(Opcode::sub);
  if (!is_cast(value, i32) || !is_byte(value->operands[0]->dtype)) return std::nullopt;
  if (zero != nullptr && !is_within(zero, value->operands[0]->dtype)) return std::nullopt;
  const auto parameter = [&](Value given, double otherwise, DType type) {
    return given != nullptr ? x.with(given) : x.with(x.builder().scalar(otherwise, type)).with_rank(x.rank());
  };
  return Affine{x.with(value->operands[0]), parameter(zero, 0, i32),
                is_real ? std::optional(parameter(scale, 1, f32)) : std::nullopt};
}

std::optional<double> positive_scale(Tensor scale) {
  const std::optional<double> number = is_single(scale) ? uniform_number(scale.value()) : std::nullopt;
  return number && std::isnormal(float(*number)) && *number > 0 ? number : std::nullopt;
}

}  // namespace tegula::graph
