// Identities of element-wise ops with a constant operand.

#include <cmath>

#include "graph/ops/tensor.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {
namespace {

using ir::Opcode;

// The reciprocal of any larger power of two would not be a normal f16.
constexpr int exponent_limit = 14;

// Only a power of two has an exact reciprocal; any other could change what a later floor or comparison gives.
bool has_exact_reciprocal(double number) {
  int exponent = 0;
  return std::frexp(number, &exponent) == 0.5 && std::abs(exponent) < exponent_limit;
}

}  // namespace

Value simplify_arithmetic(Builder& builder, Value node) {
  if (node->op != Op::elementwise) return nullptr;
  const ops::Tensor x(builder, node->operands[0]);
  if (node->is(Opcode::select)) {
    const std::optional<double> mask = uniform_number(x.value());
    return mask ? node->operands[*mask != 0 ? 1 : 2] : nullptr;
  }
  const std::optional<double> last = uniform_number(node->operands.back());
  if (!last) return nullptr;
  if (last == 1 && (node->is(Opcode::mul) || node->is(Opcode::div) || node->is(Opcode::pow))) return x.value();
  if (node->is(Opcode::pow) && last == 2) return (x * x).value();
  if (node->is(Opcode::pow) && last == 3) return (x * x * x).value();
  if (node->is(Opcode::div) && is_float(node->dtype) && has_exact_reciprocal(*last)) return (x * (1 / *last)).value();
  return nullptr;
}

}  // namespace tegula::graph
