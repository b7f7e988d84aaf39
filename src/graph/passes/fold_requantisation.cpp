// Quantising what was just dequantised with the same parameters gives the same bytes. And where a layer's result is
// quantised, the division by the new scale moves into the layer's constants, so none is left for the run.

#include "graph/ops/quantised.hpp"
#include "graph/passes/affine.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {
namespace {

using ir::Opcode;
using ops::Tensor;

// How many ops deep a division is moved.
constexpr int folding_limit = 4;

// x / scale, if x is made of integers times constants. A positive scale passes through sums, minima and maxima.
std::optional<Tensor> folded_quotient(Tensor x, Tensor scale, int depth) {
  const Value node = x.value();
  const auto quotient_of = [&](size_t operand, int left) {
    return folded_quotient(x.with(node->operands[operand]), scale, left);
  };
  if (unbroadcast(node)->is_constant) return (x.with(unbroadcast(node)) / scale).broadcast(x.shape());
  if (node->is_view()) {
    const std::optional<Tensor> inner = quotient_of(0, depth);
    return inner ? std::optional(x.with(x.builder().viewed_as(inner->value(), node))) : std::nullopt;
  }
  const Values& parts = node->operands;
  if (node->is(Opcode::mul) && parts[0]->is(Opcode::cast) && parts[0]->operands[0]->dtype == i32 &&
      unbroadcast(parts[1])->is_constant)
    return x.with(parts[0]) * quotient_of(1, depth).value();
  if (depth == 0 || !(node->is(Opcode::add) || node->is(Opcode::max) || node->is(Opcode::min))) return std::nullopt;
  const std::optional<Tensor> first = quotient_of(0, depth - 1),
                              second = first ? quotient_of(1, depth - 1) : std::nullopt;
  if (!first || !second) return std::nullopt;
  return ops::elementwise(node->as<attr::Elementwise>().code, {*first, *second});
}

}  // namespace

Value fold_requantisation(Builder& builder, Value node) {
  if (node->op != Op::quantise) return nullptr;
  const Tensor x(builder, node->operands[0]), scale(builder, node->operands[1]), zero(builder, node->operands[2]);
  if (!positive_scale(scale)) return nullptr;
  if (const std::optional<Affine> same = as_affine(x); same && same->scale && same->bytes.dtype() == node->dtype &&
                                                       positive_scale(*same->scale) == positive_scale(scale) &&
                                                       uniform_value(zero.value()) &&
                                                       uniform_value(same->zero.value()) == uniform_value(zero.value()))
    return same->bytes.value();
  const std::optional<Tensor> steps =
      node->is_constant ? std::nullopt : folded_quotient(x, scale.reshape({}), folding_limit);
  return steps ? rounded_steps(*steps, zero).value() : nullptr;
}

}  // namespace tegula::graph
