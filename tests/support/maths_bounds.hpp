#pragma once

// The error bounds that docs/reference/maths.md promises.

#include <algorithm>
#include <cmath>

#include "ir/ops.hpp"

namespace tegula::testing {

// The spacing of `type`'s values at `value`.
template <class Real>
Real ulp(Real value, DType type) {
  const int fraction_bits = type == f64 ? 52 : type == f32 ? 23 : type == f16 ? 10 : 7;
  const int lowest_exponent = type == f64 ? -1022 : type == f16 ? -14 : -126;
  return std::ldexp(Real{1}, std::max(std::ilogb(value), lowest_exponent) - fraction_bits);
}

inline double bound_in_ulps(ir::Opcode code, DType type) {
  if (is_half(type)) return 1;
  switch (code) {
    case ir::Opcode::log2:
    case ir::Opcode::log10: return 1;
    case ir::Opcode::rsqrt:
    case ir::Opcode::log:
    case ir::Opcode::sin:
    case ir::Opcode::cos:
    case ir::Opcode::pow: return 2;
    case ir::Opcode::exp:
    case ir::Opcode::tanh:
    case ir::Opcode::sigmoid: return 3;
    default: return 4;
  }
}

// Below this argument gelu's bound is absolute.
inline constexpr double gelu_tail_start = -0.5;
inline double gelu_tail_bound(DType type) { return type == f64 ? 2e-16 : 1e-7; }

}  // namespace tegula::testing
