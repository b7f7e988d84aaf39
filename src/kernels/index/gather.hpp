#pragma once

#include "kernels/family.hpp"

namespace tegula::kernels {

// A look-up in `data`, [outer, n, inner] or [outer, n], along n. The result is [outer, indices' extents..., inner]. A
// negative index counts from the end, and one out of range fails a check. One task makes a run along the last
// axis, or several short ones.
struct Gather {
  using Schedule = Shape;
  static constexpr Traits traits = {.reads_sparsely = true, .stores_runs = true, .end_of_inputs = 2};

  static size_t operand_count() { return 2; }
  static void fields(auto& /*self*/, auto&& /*visit*/) {}
  static Candidates<Schedule> candidates(const Problem& problem, const Target& target);
  static Schedule on_gpu(const Problem& problem, const Target& target);
  static Schedule on_scratchpad(const Problem& problem, const Room& room);
  static void trace(const Schedule& tile, const Invocation& call);
  auto operator<=>(const Gather&) const = default;
};

}  // namespace tegula::kernels
