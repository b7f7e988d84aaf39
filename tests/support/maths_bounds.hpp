#pragma once

// The error bounds that docs/maths.md promises.

#include <algorithm>
#include <cmath>

#include "ir/ops.hpp"

namespace tegula::testing {

// The spacing of `type`'s values at `value`.
inline long double ulp(long double value, DType type) {
  const int fraction_bits = type == f64 ? 52 : type == f32 ? 23 : type == f16 ? 10 : 7;
  const int lowest_exponent = type == f64 ? -1022 : type == f16 ? -14 : -126;
  return std::ldexp(1.0L, std::max(std::ilogb(value), lowest_exponent) - fraction_bits);
}

inline double bound_in_ulps(ir::Opcode /*code*/, DType type) { return is_half(type) ? 1 : 4; }

// How far a result may lie from the true value.
inline long double allowed_error(ir::Opcode code, DType type, long double truth) {
  const long double relative = bound_in_ulps(code, type) * ulp(truth, type);
  if (code != ir::Opcode::gelu || truth > 0) return relative;
  return std::max(relative, type == f64 ? 4e-16L : 2e-7L);
}

}  // namespace tegula::testing
