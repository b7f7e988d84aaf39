// Each formula avoids cancellation near 0, and overflow before its result's. Its pieces meet in selects, and not in
// `abs` or `maximum`, whose kinks would show in the gradient.

#include "graph/ops/maths.hpp"

#include <cmath>
#include <numbers>

namespace tegula::graph::ops {
namespace {

using std::numbers::ln2;
using std::numbers::pi;

// Beyond it, x x + 1 rounds to x x in every type.
constexpr double large = 1 << 28;

// An odd function, from its formula for positive arguments.
Tensor odd(Tensor x, Tensor (*formula)(Tensor)) {
  const Tensor y = formula(abs(x));
  return select(x > 0, y, select(x < 0, -y, x));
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

// C's fmod for floats of up to 32 bits. It is long division in f64, with digits small enough for each step to be exact.
Tensor float_remainder(Tensor x, Tensor y) {
  if (x.dtype() == f64) fail(ErrorKind::unsupported, "remainders of f64");
  constexpr int digit_bits = 28, digits = 10;  // the quotient of two f32 has at most 277 bits
  const Tensor divisor = abs(y).cast(f64);
  Tensor rest = abs(x).cast(f64);
  for (int digit = digits - 1; digit >= 0; --digit) {
    const Tensor unit = divisor * std::ldexp(1.0, digit * digit_bits);
    rest = select(rest < unit, rest, rest - floor(rest / unit) * unit);
  }
  // A dividend below the divisor is its own remainder, which keeps the sign of -0.
  return select(abs(x) < abs(y), x, select(x < 0, -rest, rest).cast(x.dtype()));
}

}  // namespace

// The quotient makes up for the rounding of the sum.
Tensor log_of_one_plus(Tensor x) {
  const Tensor sum = x + 1;
  return select(equal(sum, 1), x, log(sum) * (x / (sum - 1)));
}

Tensor exp_minus_one(Tensor x) { return tanh(x * 0.5) * (exp(x) + 1); }

Tensor tan(Tensor x) { return sin(x) / cos(x); }

Tensor asin(Tensor x) {
  return odd(x, [](Tensor side) { return angle(side, other_side(side)); });
}

Tensor acos(Tensor x) {
  const Tensor acute = angle(other_side(x), select(x < 0, -x, x));
  return select(x < 0, pi - acute, acute);
}

Tensor atan(Tensor x) {
  return odd(x, [](Tensor rise) { return angle(rise, rise.number(1)); });
}

Tensor sinh(Tensor x) { return tanh(x) * cosh(x); }

Tensor cosh(Tensor x) {
  const Tensor root = exp(abs(x) * 0.5);
  return root * 0.5 * root + 0.5 / (root * root);
}

Tensor asinh(Tensor x) {
  return odd(
      x, [](Tensor y) { return select(y > large, log(y) + ln2, log_of_one_plus(y + y * y / (1 + sqrt(1 + y * y)))); });
}

Tensor acosh(Tensor x) { return select(x > large, log(x) + ln2, log_of_one_plus(x - 1 + sqrt(x - 1) * sqrt(x + 1))); }

Tensor atanh(Tensor x) {
  return odd(x, [](Tensor y) { return select(y < 1, log_of_one_plus(2 * y / (1 - y)), -log(1 - y)) * 0.5; });
}

// One select for both terms, so that their kinks cancel in the gradient.
Tensor softplus(Tensor x) { return select(x > 0, x, 0) + log_of_one_plus(exp(select(x > 0, -x, x))); }

Tensor mish(Tensor x) { return x * tanh(softplus(x)); }

// (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel.
Tensor gelu_by_tanh(Tensor x) {
  const double scale = 2 * std::sqrt(2 / pi);
  return x * sigmoid(x * fma(x * x, 0.044715 * scale, scale));
}

Tensor truncated_remainder(Tensor x, Tensor y) { return is_float(x.dtype()) ? float_remainder(x, y) : x % y; }

// By squaring, as f64 cannot hold every i64. Other exponents than 0 to 63 give 0, 1 or -1, or are not whole.
Tensor integer_power(Tensor base, Tensor exponent) {
  constexpr int exponent_bits = 6;
  const Tensor real = exponent.cast(f64), bits = exponent.cast(i64) & ((1 << exponent_bits) - 1);
  Tensor power = base.number(1), square = base;
  for (int bit = 0; bit < exponent_bits; ++bit, square = square * square)
    power = select(differs(bits & (1 << bit), 0), power * square, power);
  return select(equal(bits.cast(f64), real), power,
                elementwise(Opcode::pow, {base.cast(f64), real}).cast(base.dtype()));
}

// Negation would not reverse the order of unsigned integers, nor move the lowest signed one.
Tensor in_reverse_order(Tensor x) { return is_float(x.dtype()) ? -x : ~x; }

}  // namespace tegula::graph::ops
