// Logarithms and pow. With x = 2^k (1 + f) and s = f / (2 + f), log x = k log 2 + 2 (s + s^3 / 3 + s^5 / 5 + ...).

#include <cmath>
#include <limits>
#include <numbers>
#include <optional>
#include <vector>

#include "passes/maths/coefficients.hpp"
#include "passes/maths/functions.hpp"

namespace tegula::passes::maths {
namespace {

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

// For a positive finite x. 1 + f lies between sqrt(1/2) and sqrt(2), so |s| < 0.172.
struct Factored {
  Term k, f;
};

Factored factor(Term x) {
  const int fraction_bits = x.fraction_bits();
  const Term subnormal = x < std::ldexp(1, 1 - x.exponent_bias());
  const Term bits = select(subnormal, x * std::ldexp(1, fraction_bits), x).reinterpreted();
  const Term k = (bits - x.like(std::numbers::sqrt2 / 2).reinterpreted()) >> fraction_bits;
  // AVX2 has no conversion from i64.
  const Term real_k = k.cast(i32).cast(x.dtype());
  return {select(subnormal, real_k - fraction_bits, real_k), (bits - (k << fraction_bits)).reinterpreted() - 1};
}

// 2 / first + 2 z / (first + 2) + 2 z^2 / (first + 4) + ...
Term odd_series(Term z, int first) {
  std::vector<double> coefficients(z.dtype() == f32 ? 4 : 11);
  for (size_t power = 0; power < coefficients.size(); ++power) coefficients[power] = 2.0 / (first + 2 * power);
  return polynomial(z, coefficients);
}

// Supplies the logarithm where x is not positive and finite.
Term with_log_limits(Term x, Term ordinary) {
  return select(0 < x, select(x < infinity, ordinary, x), select(x == 0, -infinity, x.like(not_a_number)));
}

Pair pair_of(const Table& parts, Term like) { return {parts.of(like)[0], parts.of(like)[1]}; }

// For a positive finite x, with about 11 bits more than its type has. In pow the exponent magnifies the logarithm's
// error up to 745 times; in another base, a power of that base must round to a whole number.
Pair precise_log(Term x) {
  const auto [k, f] = factor(x);
  const Pair divisor = exact_sum(2, f);
  const Term quotient = f / divisor.high;
  const Pair s{quotient, fma(-quotient, divisor.low, fma(-quotient, divisor.high, f)) / divisor.high};
  const Pair z = s * s;
  const Pair series = Pair{2, 0} + z * (pair_of(two_thirds, x) + z * Pair{odd_series(z.high, 5), 0});
  return Pair{k, 0} * pair_of(log_of_two, x) + s * series;
}

// `scale` is the logarithm of e in the base.
Term log_in_base(Term x, const Table& scale) {
  const Pair scaled = precise_log(x) * pair_of(scale, x);
  return with_log_limits(x, scaled.high + scaled.low);
}

std::optional<Term> simple_power(Term x, double exponent) {
  if (exponent == 0) return x.like(1);
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (exponent == -1) return 1 / x;
  if (std::abs(exponent) != 0.5) return std::nullopt;
  // Unlike sqrt, pow takes -0 and -infinity for positive.
  const Term root = select(x == -infinity, infinity, abs(sqrt(x)));
  return exponent > 0 ? root : 1 / root;
}

}  // namespace

Term log(Term x) {
  const auto [k, f] = factor(x);
  const Term s = f / (2 + f);
  const Term z = s * s;
  // 2 s = f - s f, which leaves the rounding of s in a small term only.
  const Term near_one = fma(s, fma(z, odd_series(z, 3), -f), f);
  const std::span<const double> step = log_of_two.of(x);
  return with_log_limits(x, fma(k, step[0], fma(k, step[1], near_one)));
}

Term log2(Term x) { return log_in_base(x, log2_of_e); }
Term log10(Term x) { return log_in_base(x, log10_of_e); }

Term pow(Term base, Term exponent) {
  if (const std::optional<Word> constant = ir::uniform_constant(exponent.value()))
    if (const std::optional<Term> power = simple_power(base, to_double(*constant))) return *power;

  const Term a = abs(base);
  const Pair logarithm = precise_log(a);
  const Term magnitude = exp(Pair{with_log_limits(a, logarithm.high), logarithm.low} * Pair{exponent, 0});
  const Term whole = round(exponent) == exponent;
  const Term half = exponent * 0.5;
  const Term odd = whole & (round(half) != half);
  const Term is_one = (exponent == 0) | (base == 1) | ((a == 1) & whole);
  const Term bits = select(is_one, 1, magnitude).reinterpreted() | select(odd, sign_bit(base), 0);
  return select((base < 0) & (a < infinity) & (round(exponent) != exponent), not_a_number, bits.reinterpreted());
}

}  // namespace tegula::passes::maths
