// Finds x (1 + erf(x / sqrt 2)) / 2, however it is associated. As one op it is faster, and more accurate below 0.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/passes/origins.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {
namespace {

using ir::Opcode;

// A product, however it was associated.
struct Product {
  static constexpr int depth_limit = 3;

  double scale = 1;
  Values factors;

  // `whole` is not taken apart.
  void include(Value value, Value whole, int depth = 0) {
    const bool opens = value != whole && depth < depth_limit;
    const std::optional<double> divisor = value->is(Opcode::div) ? uniform_number(value->operands[1]) : std::nullopt;
    if (const std::optional<double> number = uniform_number(value)) {
      scale *= *number;
    } else if (opens && value->is(Opcode::mul)) {
      for (const Value operand : value->operands) include(operand, whole, depth + 1);
    } else if (opens && divisor) {
      scale /= *divisor;
      include(value->operands[0], whole, depth + 1);
    } else {
      factors.push_back(value);
    }
  }
};

// The x of 1 + erf(x / sqrt 2), or null.
Value gelu_argument(Value gate) {
  if (!gate->is(Opcode::add)) return nullptr;
  const Value erf = gate->operands[uniform_number(gate->operands[0]) == 1 ? 1 : 0];
  const Value one = gate->operands[erf == gate->operands[0] ? 1 : 0];
  if (!erf->is(Opcode::erf) || uniform_number(one) != 1) return nullptr;
  Product scaled;
  scaled.include(erf->operands[0], nullptr, Product::depth_limit - 1);
  const double rounding = gate->dtype == f64 ? 1e-15 : 2e-7;
  const bool matches = scaled.factors.size() == 1 && std::abs(scaled.scale * std::numbers::sqrt2 - 1) < rounding;
  return matches ? scaled.factors[0] : nullptr;
}

// The x of x (1 + erf(x / sqrt 2)) / 2, or null.
Value find_gelu(Value value) {
  Product all;
  all.include(value, nullptr);
  for (const Value gate : all.factors) {
    const Value x = gelu_argument(gate);
    if (x == nullptr) continue;
    Product parts;
    parts.include(value, x);
    if (parts.scale == 0.5 && std::ranges::is_permutation(parts.factors, Values{x, gate})) return x;
  }
  return nullptr;
}

// All that lies between `x` and the value.
void collect_steps(Value value, Value x, Values& steps) {
  if (value == x || value->op != Op::elementwise || uniform_value(value)) return;
  for (const Value operand : value->operands) collect_steps(operand, x, steps);
  steps.push_back(value);
}

}  // namespace

Value raise_gelu(Builder& builder, Value node) {
  const Value x = node->is(Opcode::mul) && is_float(node->dtype) ? find_gelu(node) : nullptr;
  if (x == nullptr) return nullptr;
  Values steps;
  collect_steps(node, x, steps);
  adopt_origins(builder, std::move(steps));
  return builder.elementwise(Opcode::gelu, {x});
}

}  // namespace tegula::graph
