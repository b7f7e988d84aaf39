// The derivatives of element-wise ops and reductions. At a kink they are PyTorch's.

#include <cmath>
#include <numbers>

#include "graph/autodiff/rules.hpp"

namespace tegula::graph::autodiff {
namespace {

Tensor where(Tensor mask, Tensor x) { return select(mask, x, 0); }
Tensor bell(Tensor x) { return std::numbers::inv_sqrtpi * exp(-(x * x)); }

// Nothing for an op that is flat wherever it is smooth.
std::optional<Tensor> slope(const Link& link, size_t operand) {
  const Tensor x = link.operands[0].widened(), last = link.operands.back().widened(), y = link.result.widened();
  switch (link.node.as<attr::Elementwise>().code) {
    case Opcode::abs: return (x > 0).cast(x.dtype()) - (x < 0).cast(x.dtype());
    case Opcode::mul: return operand == 0 ? last : x;
    case Opcode::fma: return link.operands[1 - operand].widened();
    case Opcode::div: return operand == 0 ? 1 / last : -y / last;
    case Opcode::sqrt: return 0.5 / y;
    case Opcode::rsqrt: return -0.5 * y * y * y;
    case Opcode::exp: return y;
    case Opcode::log: return 1 / x;
    case Opcode::log2: return std::numbers::log2e / x;
    case Opcode::log10: return std::numbers::log10e / x;
    case Opcode::pow:
      return operand == 0 ? where(differs(last, 0), last * ops::elementwise(Opcode::pow, {x, last - 1}))
                          : where(differs(x, 0) | (last < 0), y * log(x));
    case Opcode::sin: return cos(x);
    case Opcode::cos: return -sin(x);
    case Opcode::tanh: return 1 - y * y;
    case Opcode::sigmoid: return y * (1 - y);
    case Opcode::erf: return 2 * bell(x);
    case Opcode::gelu: {
      const Tensor scaled = x * (1 / std::numbers::sqrt2);
      return 0.5 * ops::elementwise(Opcode::erf, {scaled}) + 0.5 + scaled * bell(scaled);
    }
    default: return std::nullopt;
  }
}

// Two variables share a tie. A constant takes it, so that a ReLU is flat at 0.
Tensor through_extreme(const Link& link, size_t operand) {
  const Tensor &own = link.operands[operand], &other = link.operands[1 - operand];
  const Tensor loses = link.node.is(Opcode::max) ? own <= other : other <= own;
  const Tensor at_a_tie = link.vary[1 - operand] ? where(equal(own, other), link.gradient * 0.5) : own.number(0);
  return select(loses, at_a_tie, link.gradient);
}

}  // namespace

std::optional<Tensor> through_arithmetic(const Link& link, size_t operand) {
  const Tensor& gradient = link.gradient;
  if (const auto& custom = link.node.as<attr::Elementwise>().custom)
    fail(ErrorKind::unsupported, "the gradient of {}", custom->name);
  switch (link.node.as<attr::Elementwise>().code) {
    case Opcode::add: return gradient;
    case Opcode::sub: return operand == 0 ? gradient : -gradient;
    case Opcode::fma:
      if (operand == 2) return gradient;
      break;
    case Opcode::neg: return -gradient;
    case Opcode::cast: return gradient.cast(link.operands[0].dtype());
    case Opcode::select:
      return operand == 1 ? where(link.operands[0], gradient) : select(link.operands[0], 0, gradient);
    case Opcode::min:
    case Opcode::max: return through_extreme(link, operand);
    default: break;
  }
  const std::optional<Tensor> factor = slope(link, operand);
  if (!factor) return std::nullopt;
  const Tensor product = (gradient.widened() * *factor).cast(gradient.dtype());
  // The arm that a select did not choose may have overflowed, and 0 times that must stay 0.
  return uniform_value(factor->value()) ? product : where(differs(gradient, 0), product);
}

Tensor through_reduction(const Link& link) {
  const Tensor& x = link.operands[0];
  const auto& [reduction, axes] = link.node.as<attr::Reduce>();
  if (reduction == Reduction::sum) return link.gradient.broadcast(x.shape());
  if (reduction == Reduction::product) {
    const Tensor is_zero = equal(x, 0), zeros = is_zero.cast(i64), factors = select(is_zero, 1, x);
    return where(equal(zeros.reduce(Reduction::sum, axes), zeros),
                 link.gradient * factors.reduce(Reduction::product, axes) / factors);
  }
  const Tensor wins = equal(x, link.result), gradient = link.gradient.widened();
  return where(wins, gradient / wins.cast(gradient.dtype()).reduce(Reduction::sum, axes)).cast(x.dtype());
}

}  // namespace tegula::graph::autodiff
