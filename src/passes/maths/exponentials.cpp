// Functions built on e^x = 2^n e^r, where n is an integer and r is small. They lie on models' hot paths, so special
// values cost no instruction of their own: a clamp keeps n in range, and a NaN flows through the arithmetic.

#include <cmath>
#include <numbers>
#include <vector>

#include "passes/maths/coefficients.hpp"
#include "passes/maths/functions.hpp"

namespace tegula::passes::maths {
namespace {

struct Exponent {
  Term n;
  Term power;  // 2^(n + shift), or 0 where that is just below the normal range
};

// n is the integer nearest to a b.
Exponent nearest_exponent(Term a, Term b, int shift = 0) {
  const double offset = rounding_offset(a) + a.exponent_bias() + shift;
  const Term biased = fma(a, b, offset);
  return {biased - offset, (biased.reinterpreted() << a.fraction_bits()).reinterpreted()};
}

// base^x = power (1 + r slope)
struct Exponential {
  Term power, r, slope;

  Term fraction() const { return fma(r, slope, 1); }
  Term one_minus() const { return fma(-(power * r), slope, 1 - power); }
};

// (e^(rate r) - 1) / r
Term slope(Term r, double rate) {
  std::vector<double> coefficients{rate};
  for (const double coefficient : exp_series.of(r))
    coefficients.push_back(coefficient * std::pow(rate, coefficients.size() + 1));
  return polynomial(r, coefficients);
}

// 2^shift e^(rate x). The rate is a power of two, of either sign, so that it folds into the constants exactly.
Exponential exponential(Term x, double rate, int shift = 0) {
  const Exponent exponent = nearest_exponent(x, rate * std::numbers::log2e, shift);
  Term r = x;
  for (const double part : log_of_two.of(x)) r = fma(exponent.n, -part / rate, r);
  return {exponent.power, r, slope(r, rate)};
}

Term with_sign_of(Term x, Term magnitude) { return (magnitude.reinterpreted() | sign_bit(x)).reinterpreted(); }

}  // namespace

Term exp(Term x) {
  if (x.dtype() == f64) return exp(Pair{x, 0});
  // The root never leaves the normal range, and squaring it overflows and underflows as the result should.
  const Exponential half = exponential(at_most(at_least(x, -150), 150), 0.5);
  const Term root = half.fraction() * half.power;
  return root * root;
}

Term exp(const Pair& x) {
  const double limit = x.high.dtype() == f32 ? 110 : 800;  // past where the result overflows or vanishes
  const Term high = at_most(at_least(x.high, -limit), limit);
  const Term low = select(abs(high) < limit, high.like(x.low), 0);
  const Term n = round(high * std::numbers::log2e);
  const std::span<const double> step = log_of_two.of(high);
  const Pair r = exact_sum(fma(n, -step[0], high), fma(n, -step[1], low));
  const Pair linear = exact_sum(1, r.high);
  const Term rest = fma(r.high * r.high, polynomial(r.high, exp_series.of(high)), fma(r.low, linear.high, linear.low));
  // 2^n may be out of range, so it is applied in halves.
  const Exponent first = nearest_exponent(n, 0.5);
  return (linear.high + rest) * first.power * nearest_exponent(n - first.n, 1).power;
}

// (1 - e^-2a) / (1 + e^-2a)
Term tanh(Term x) {
  const Term numerator = exponential(at_most(abs(x), 20), -2).one_minus();
  return with_sign_of(x, numerator / (2 - numerator));
}

// 1 - erfc(a), where the logarithm of erfc(a) is a polynomial.
Term erf(Term x) {
  const Term a = at_most(abs(x), x.dtype() == f32 ? 4 : 6);
  const Term rate = polynomial(a, erf_series.of(x));
  const Exponent exponent = nearest_exponent(a, rate);
  const Term r = fma(a, rate, -exponent.n);
  return with_sign_of(x, Exponential{exponent.power, r, slope(r, std::numbers::ln2)}.one_minus());
}

// c / (c + c e^-x), with a c so small that nothing overflows before the quotient has underflowed.
Term sigmoid(Term x) {
  constexpr int shift = -64;
  const double c = std::ldexp(1, shift);
  const Exponential e = exponential(at_most(at_least(x, x.dtype() == f32 ? -120 : -750), 40), -1, shift);
  return c / fma(e.fraction(), e.power, c);
}

// max(x, 0) - a erfc(a / sqrt 2) / 2. At the limit the power is exactly 0.
Term gelu(Term x) {
  const Term a = at_most(abs(x), gelu_limit.of(x)[0]);
  const Term rate = polynomial(a, gelu_series.of(x));
  const Exponent exponent = nearest_exponent(a, rate, -1);
  const Term r = fma(a, rate, -exponent.n);
  const Exponential tail{exponent.power, r, polynomial(r, exp2_series.of(x))};
  return fma(-(a * tail.power), tail.fraction(), at_least(x, -0.0));
}

Term rough_sigmoid(Term x) { return 1 / (1 + Term::apply(ir::Opcode::exp, {-x})); }

// Near 0 the difference would cancel, and tanh(x) is x to within 2^-15.
Term rough_tanh(Term x) {
  return select(abs(x) < 0x1p-7, x, fma(1 / (1 + Term::apply(ir::Opcode::exp, {x * 2})), -2, 1));
}

Term rough_gelu(Term x) {
  std::vector<double> series;
  for (const double coefficient : gelu_series.of(x)) series.push_back(coefficient * std::numbers::ln2);
  const Term a = Term::apply(ir::Opcode::min, {abs(x), gelu_limit.of(x)[0]});
  const Term tail = Term::apply(ir::Opcode::exp, {fma(a, polynomial(a, series), -std::numbers::ln2)});
  return fma(-a, tail, Term::apply(ir::Opcode::max, {x, -0.0}));
}

}  // namespace tegula::passes::maths
