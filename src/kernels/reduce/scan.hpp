#pragma once

#include "kernels/family.hpp"

namespace tegula::kernels {

// The inclusive sums of `x`, [outer, n, inner], along n. Its schedule is the tile of one step.
struct Scan {
  using Schedule = Shape;
  static constexpr Traits traits = {};

  static size_t operand_count() { return 1; }
  static void fields(auto& /*self*/, auto&& /*visit*/) {}
  static Candidates<Schedule> candidates(const Problem& problem, const Target& target);
  static Schedule on_scratchpad(const Problem& problem, const Room& room);
  static void trace(const Schedule& tile, const Invocation& call);
  auto operator<=>(const Scan&) const = default;
};

// A kernel of `x`, [n, inner], and its inclusive products along n.
Kernel products_kernel();

}  // namespace tegula::kernels
