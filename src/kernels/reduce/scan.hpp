#pragma once

#include "kernels/family.hpp"

namespace tegula::kernels {

// The inclusive sums of `x`, [outer, n, inner], along n. Its schedule is the tile of one step.
struct Scan {
  using Schedule = Shape;
  static constexpr Traits traits = {.end_of_inputs = 1};

  static size_t operand_count() { return 1; }
  static void fields(auto& /*self*/, auto&& /*visit*/) {}
  static Candidates<Schedule> candidates(const Problem& problem, const Target& target);
  static Schedule on_scratchpad(const Problem& problem, const Room& room);
  static void trace(const Schedule& tile, const Invocation& call);
  auto operator<=>(const Scan&) const = default;
};

// The inclusive products of `x`, [outer, n, inner], along n.
struct CumulativeProduct {
  using Schedule = Shape;
  static constexpr Traits traits = {.wants_dense_operands = true, .keeps_types = true, .end_of_inputs = 1};

  static size_t operand_count() { return 1; }
  static void fields(auto& /*self*/, auto&& /*visit*/) {}
  static Shape tile(const Problem& problem);
  static void trace(const Shape& tile, const Invocation& call);
  auto operator<=>(const CumulativeProduct&) const = default;
};

}  // namespace tegula::kernels
