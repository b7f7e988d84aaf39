// sin and cos. With |x| = n pi / 2 + r, the two lowest bits of n choose among sin r, cos r and their negatives.

#include <cmath>
#include <numbers>
#include <vector>

#include "passes/maths/coefficients.hpp"
#include "passes/maths/functions.hpp"

namespace tegula::passes::maths {
namespace {

using ir::Opcode;

struct Angle {
  Term r;
  Term n;  // plus the rounding offset, and right modulo 4
};

// Below this, three parts of pi / 2 are enough for the angles that come closest to a multiple of it.
double large_angle(Term a) { return a.dtype() == f32 ? 0x1p17 : 0x1p30; }

Angle reduce_small(Term a) {
  const Term biased = fma(a, 2 / std::numbers::pi, rounding_offset(a));
  const Term n = biased - rounding_offset(a);
  Term r = a;
  for (const double part : half_pi.of(a)) r = fma(n, -part, r);
  return {r, biased};
}

// Multiplies by the digits of 2 / pi that matter: earlier ones add only whole turns, and later ones too little. A digit
// has as many bits as the type, so each product is exact as a pair.
Angle reduce_large(Term a) {
  constexpr int count = 5;
  const int digit_bits = a.fraction_bits() + 1;
  const int lift = a.dtype() == f32 ? 100 : 256;  // keeps the last digits from underflowing
  const auto digit = [&](int place) { return std::ldexp(two_over_pi.of(a)[place], lift - digit_bits * (place + 1)); };

  std::vector<Term> digits;
  digits.reserve(count);
  for (int place = 0; place < count; ++place) digits.push_back(a.like(digit(place)));
  for (int skipped = 1; skipped * digit_bits + a.fraction_bits() + 2 <= a.exponent_bias(); ++skipped) {
    const Term needs_earlier = a < std::ldexp(1, skipped * digit_bits + a.fraction_bits() + 2);
    for (int place = 0; place < count; ++place)
      digits[place] = select(needs_earlier, digits[place], digit(skipped + place));
  }

  const Term lowered = a * std::ldexp(1, -lift);
  Term n = 0;
  Pair fraction{0, 0};
  for (const Term& factor : digits) {
    const Pair product = exact_product(lowered, factor);
    for (const Term& quarters : {product.high, product.low}) {
      // Whole quarters leave at once, so that the pair's precision goes to what remains after the cancellation.
      const Pair sum = exact_sum(fraction.high, fma(round(quarters * 0.25), -4, quarters));
      const Term whole = round(sum.high);
      n = n + whole;
      fraction = exact_sum(sum.high - whole, sum.low + fraction.low);
    }
  }
  const std::span<const double> quarter = half_pi.of(a);
  const Pair r = fraction * Pair{quarter[0], quarter[1]};
  return {r.high + r.low, n + rounding_offset(a)};
}

// A small angle is reduced the same way whatever its neighbours are, so its result depends on it alone.
Angle reduce_either(Term a, Term is_large) {
  const Angle small = reduce_small(a);
  const Angle large = reduce_large(a);
  return {select(is_large, large.r, small.r), select(is_large, large.n, small.n)};
}

Angle reduce(Term a, bool may_branch) {
  if (!may_branch) return reduce_either(a, large_angle(a) < a);
  ir::Builder& builder = a.builder();
  ir::Value* any_large = (large_angle(a) < a).value();
  while (!any_large->type.is_scalar()) any_large = builder.op(Opcode::reduce_max, {any_large}, {0});
  builder.open(Opcode::branch, {any_large});
  for (const bool taken : {true, false}) {
    builder.enter({});
    const Angle angle = taken ? reduce_either(a, large_angle(a) < a) : reduce_small(a);
    builder.op(Opcode::yield, {angle.r.value(), angle.n.value()});
  }
  const ir::Op& branch = builder.close();
  return {{builder, branch.result(0)}, {builder, branch.result(1)}};
}

// The bits of sin(|x| + quarters pi / 2).
Term shifted_sine(Term x, int quarters, bool may_branch) {
  const auto [r, biased] = reduce(abs(x), may_branch);
  const Term n = biased.reinterpreted() + quarters;
  const Term z = r * r;
  const Term sine = fma(r * z, polynomial(z, sin_series.of(x)), r);
  const Term cosine = fma(z, polynomial(z, cos_series.of(x)), 1);
  return select((n & 1) == 0, sine, cosine).reinterpreted() ^ ((n & 2) << (x.dtype() == f32 ? 30 : 62));
}

}  // namespace

Term sin(Term x, bool may_branch) { return (shifted_sine(x, 0, may_branch) ^ sign_bit(x)).reinterpreted(); }
Term cos(Term x, bool may_branch) { return shifted_sine(x, 1, may_branch).reinterpreted(); }

}  // namespace tegula::passes::maths
