// Finds a spelled-out softmax, layer norm or RMS norm. Each ends by dividing every element by a figure of its row, so
// the search starts from that division.

#include <cmath>

#include "graph/ops/normalisations.hpp"
#include "graph/passes/origins.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {
namespace {

using ir::Opcode;
using ops::Tensor;

const Shape& axes_of(Value reduce) { return reduce->as<attr::Reduce>().axes; }

bool is_reduction(Value value, Reduction reduction) {
  return value->op == Op::reduce && value->as<attr::Reduce>().reduction == reduction;
}

// The `reduce` op of a sum that is divided by the number of its terms, or null.
Value sum_of_mean(Value mean) {
  if (!mean->is(Opcode::div) || !is_reduction(mean->operands[0], Reduction::sum)) return nullptr;
  const Value sum = mean->operands[0], divisor = root_of(mean->operands[1]);
  Dim count = 1;
  for (const int64_t axis : axes_of(sum)) count = count * sum->operands[0]->shape[axis];
  if (const std::optional<int64_t> fixed = count.constant())
    return uniform_number(divisor) == double(*fixed) ? sum : nullptr;
  return divisor->is(Opcode::cast) && divisor->operands[0]->op == Op::known &&
                 divisor->operands[0]->elements() == Dims{count}
             ? sum
             : nullptr;
}

bool is_square(Value value, Value of) {
  if (value->is(Opcode::mul)) return value->operands == Values{of, of};
  return value->is(Opcode::pow) && value->operands[0] == of && uniform_number(value->operands[1]) == 2;
}

// Of x / divisor, if `x` is exp(y - max y) and the divisor its sum.
Value raised_softmax(Builder& builder, Value x, Value divisor, Values replaced) {
  if (!is_reduction(divisor, Reduction::sum) || divisor->operands[0] != x || !x->is(Opcode::exp)) return nullptr;
  const Value shifted = x->operands[0];
  if (!shifted->is(Opcode::sub)) return nullptr;
  const Value y = shifted->operands[0], greatest = unbroadcast(shifted->operands[1]);
  if (!is_reduction(greatest, Reduction::max) || greatest->operands[0] != y || axes_of(greatest) != axes_of(divisor))
    return nullptr;
  replaced.insert(replaced.end(), {greatest, shifted, x, divisor});
  adopt_origins(builder, std::move(replaced));
  return softmax(Tensor(builder, y), axes_of(divisor)).cast(y->dtype).value();
}

// Of x / sqrt(radicand), if that is the mean square of `x` and an epsilon.
Value raised_norm(Builder& builder, Value x, Value radicand, Values replaced) {
  if (!radicand->is(Opcode::add) || x->dtype != f32) return nullptr;
  const size_t side = uniform_number(radicand->operands[1]) ? 1 : 0;
  const std::optional<double> epsilon = uniform_number(radicand->operands[side]);
  const Value mean_square = radicand->operands[1 - side], squares = sum_of_mean(mean_square);
  if (!epsilon || !std::isfinite(*epsilon) || squares == nullptr || !is_square(squares->operands[0], x)) return nullptr;
  replaced.insert(replaced.end(), {squares->operands[0], squares, mean_square, radicand});

  const Value mean = x->is(Opcode::sub) ? unbroadcast(x->operands[1]) : nullptr;
  const Value sum = mean != nullptr ? sum_of_mean(mean) : nullptr;
  const bool centres = sum != nullptr && sum->operands[0] == x->operands[0] && axes_of(sum) == axes_of(squares);
  if (centres) replaced.insert(replaced.end(), {sum, mean, x});
  adopt_origins(builder, std::move(replaced));
  return standardise(Tensor(builder, centres ? x->operands[0] : x), axes_of(squares), *epsilon, centres).values.value();
}

Value raised_quotient(Builder& builder, Value x, Value divisor, Values replaced) {
  if (!divisor->is(Opcode::sqrt)) return raised_softmax(builder, x, divisor, std::move(replaced));
  replaced.push_back(divisor);
  return raised_norm(builder, x, divisor->operands[0], std::move(replaced));
}

}  // namespace

Value raise_normalisations(Builder& builder, Value node) {
  if (!is_float(node->dtype)) return nullptr;
  if (node->is(Opcode::div)) return raised_quotient(builder, node->operands[0], unbroadcast(node->operands[1]), {node});
  for (size_t side = 0; side < 2 && node->is(Opcode::mul); ++side) {
    const Value x = node->operands[side], factor = unbroadcast(node->operands[1 - side]);
    Value raised = nullptr;
    if (factor->is(Opcode::div) && uniform_number(factor->operands[0]) == 1)
      raised = raised_quotient(builder, x, factor->operands[1], {factor, node});
    // The op's decomposition has no rsqrt. So one that a backward pass reads too would be computed in both ways.
    else if (factor->is(Opcode::rsqrt) && builder.uses(factor) == 1)
      raised = raised_norm(builder, x, factor->operands[0], {factor, node});
    if (raised != nullptr) return raised;
  }
  return nullptr;
}

}  // namespace tegula::graph
