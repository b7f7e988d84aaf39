#pragma once

// The general matrix multiplication (GEMM). A task makes one tile of the result, in steps along K, the depth.

#include <compare>
#include <cstdint>
#include <string>

#include "kernels/family.hpp"
#include "kernels/matmul/tiling.hpp"

namespace tegula::kernels {

// All that a matmul's code depends on, beyond its arguments. Problems of many sizes share one, and it never changes the
// order of a sum.
struct MatmulSchedule {
  std::int64_t rows = 1;  // of one task's tile
  Steps columns;
  Steps depth;
  bool packed = false;
  bool rows_fastest = false;   // neighbouring tasks share columns of `b`, and not rows of `a`
  std::int64_t together = 1;   // tiles of rows, of which neighbouring tasks take one each
  bool fetches_ahead = false;  // each step prefetches the operands of the next
  std::int64_t block = 0;      // if not 0, the depth is summed in blocks of this length, and has no shorter last step
  Pieces pieces = {};
  bool streams = false;  // a task has few rows, and multiplies them by whole columns at once

  auto operator<=>(const MatmulSchedule&) const = default;
  std::string text() const;
  Shape numbers() const { return {rows, columns.size, depth.size, rows_fastest ? 1 : 0}; }
};

// MatmulSchedule::block for a depth that is taken in steps of this size.
std::int64_t depth_block(std::int64_t depth, std::int64_t step, DType factors);

// The product of `a`, [batch..., M, K], and `b`, which is [batch..., K, N] or [K, N]. The result is [batch..., M, N].
// Any extent may be 0. Bytes give i32.
struct Matmul {
  using Schedule = MatmulSchedule;
  static constexpr Traits traits = {.multiplies = true, .packs_weights = true, .joins_nests = true};

  static size_t operand_count() { return 2; }
  static void fields(auto& /*self*/, auto&& /*visit*/) {}
  static Candidates<Schedule> candidates(const Problem& problem, const Target& target);
  static Candidates<Schedule> on_gpu(const Problem& problem, const Target& target);
  static Schedule on_scratchpad(const Problem& problem, const Room& room);
  static void trace(const Schedule& schedule, const Invocation& call);
  auto operator<=>(const Matmul&) const = default;
};

}  // namespace tegula::kernels
