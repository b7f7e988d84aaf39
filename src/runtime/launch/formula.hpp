#pragma once

// Integer arithmetic as plain data. A run has a list of values: 0, then those that it is given, then one for each
// formula. The executor works them out with `evaluate`, and a compiled library has the same formulas as code.

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>

namespace tegula::runtime {

// One of a run's values, plus a constant.
struct Number {
  size_t value = 0;
  int64_t plus = 0;

  static Number constant(int64_t number) { return {0, number}; }
  bool is_constant() const { return value == 0; }
  int64_t in(std::span<const int64_t> values) const { return values[value] + plus; }
  auto operator<=>(const Number&) const = default;
};

// Of earlier values. A quotient rounds down, and is 0 for the divisor 0. A broadcast is `b` if `a` is 1, else `a`.
struct Formula {
  enum class Kind : std::uint8_t { sum, product, quotient, min, max, broadcast };

  Kind kind{};
  Number a, b;

  auto operator<=>(const Formula&) const = default;
};

// Throws if the result overflows.
int64_t compute(Formula::Kind kind, int64_t a, int64_t b);
// Fills in the last of the values, one for each formula.
void evaluate(std::span<const Formula> formulas, std::span<int64_t> values);

}  // namespace tegula::runtime
