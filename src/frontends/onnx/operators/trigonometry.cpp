// The inverse and hyperbolic functions. Each formula avoids cancellation near 0, and overflow before its result's.
// Its pieces meet in selects, and not in `abs` or `maximum`, whose kinks would show in the gradient.

#include <numbers>

#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/formulas.hpp"

namespace tegula::onnx::operators {
namespace {

using std::numbers::ln2;
using std::numbers::pi;

// Beyond it, x x + 1 rounds to x x in every type.
constexpr double large = 1 << 28;

template <class Formula>
Tensor rounded_once(Node& node, Formula formula) {
  const Tensor x = node.input(0);
  expect(is_float(x.dtype()), "the input must be floating, not {}", x.dtype());
  return formula(x.widened()).cast(x.dtype());
}

// An odd function, from its formula for positive arguments.
template <class Formula>
Tensor odd(Node& node, Formula formula) {
  return rounded_once(node, [&](Tensor x) {
    const Tensor y = formula(abs(x));
    return select(x > 0, y, select(x < 0, -y, x));
  });
}

// The angle of a point in the first quadrant. Its tangent is brought below tan(pi / 8), where the series is short.
Tensor angle(Tensor rise, Tensor run) {
  const Tensor is_steep = rise > run, low = select(is_steep, run, rise), high = select(is_steep, rise, run);
  const Tensor is_turned = low > high * (std::numbers::sqrt2 - 1);
  const Tensor tangent = select(is_turned, low - high, low) / select(is_turned, low + high, high);
  const Tensor square = tangent * tangent;
  const int terms = rise.dtype() == f64 ? 21 : 9;
  Tensor series = square.number(1.0 / (2 * terms - 1));
  for (int term = terms - 2; term >= 0; --term) series = fma(-square, series, 1.0 / (2 * term + 1));
  const Tensor near = tangent * series, octant = select(is_turned, near + pi / 4, near);
  return select(is_steep, pi / 2 - octant, octant);
}

Tensor other_side(Tensor side) { return sqrt((1 - side) * (1 + side)); }

Tensor hyperbolic_cosine(Tensor x) {
  const Tensor root = exp(abs(x) * 0.5);
  return root * 0.5 * root + 0.5 / (root * root);
}

}  // namespace

Results Atan(Node& node) {
  return odd(node, [](Tensor x) { return angle(x, x.number(1)); });
}

Results Asin(Node& node) {
  return odd(node, [](Tensor x) { return angle(x, other_side(x)); });
}

Results Acos(Node& node) {
  return rounded_once(node, [](Tensor x) {
    const Tensor acute = angle(other_side(x), select(x < 0, -x, x));
    return select(x < 0, pi - acute, acute);
  });
}

Results Cosh(Node& node) { return rounded_once(node, hyperbolic_cosine); }

Results Sinh(Node& node) {
  return rounded_once(node, [](Tensor x) { return tanh(x) * hyperbolic_cosine(x); });
}

Results Asinh(Node& node) {
  return odd(node, [](Tensor x) {
    return select(x > large, log(x) + ln2, log_of_one_plus(x + x * x / (1 + sqrt(1 + x * x))));
  });
}

Results Acosh(Node& node) {
  return rounded_once(node, [](Tensor x) {
    return select(x > large, log(x) + ln2, log_of_one_plus(x - 1 + sqrt(x - 1) * sqrt(x + 1)));
  });
}

Results Atanh(Node& node) {
  return odd(node, [](Tensor x) { return select(x < 1, log_of_one_plus(2 * x / (1 - x)), -log(1 - x)) * 0.5; });
}

}  // namespace tegula::onnx::operators
