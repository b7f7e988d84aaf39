#pragma once

// The general matrix multiplication (GEMM). A task makes one tile of the result, in steps along K, the depth.

#include <compare>
#include <cstdint>
#include <string>

#include "kernels/cost.hpp"
#include "kernels/matmul/tiling.hpp"

namespace tegula::kernels {

struct MatmulProblem {
  std::int64_t batch = 1;  // the product of the leading extents
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t depth = 1;
  bool rows_are_fixed = true;  // otherwise they change from run to run
  bool columns_are_fixed = true;
  bool depth_is_fixed = true;
  bool packed = false;  // `b` comes from tg::pack
  DType left = f32;
  DType right = f32;
  bool left_is_turned = false;  // its columns are contiguous, and not its rows
};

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

  auto operator<=>(const MatmulSchedule&) const = default;
  std::string text() const;
};

// MatmulSchedule::block for a depth that is taken in steps of this size.
std::int64_t depth_block(std::int64_t depth, std::int64_t step, DType factors);

std::vector<MatmulSchedule> matmul_schedules(const MatmulProblem& problem);
Work work_of(const MatmulProblem& problem, const MatmulSchedule& schedule, const Target& target);

// Traces the product of `a`, [batch..., M, K], and `b`, which is [batch..., K, N] or [K, N]. The result is
// [batch..., M, N]. Any extent may be 0.
void matmul(const View& a, const View& b, const MatmulSchedule& schedule, const Loops& loops, const Epilogue& finish);

}  // namespace tegula::kernels
