#pragma once

// The instructions that multiply Operands. mma.cpp chooses among them.

#include "backends/gpu/matmul/operands.hpp"

namespace tegula::gpu {

// Of one tensor core instruction.
inline constexpr int64_t depth_bytes = 32;

struct Factors {
  Operand a, b;
  Text a_registers = {};  // if it is there and not in memory: pairs of elements, four for each instruction
};

// For tensor cores, the warps stand in a grid, and each has some blocks of 16 x 8 sums.
struct Warps {
  Warps(const Dialect& dialect, int64_t threads, const ir::Op& mma, bool b_is_k_major);

  Layout layout() const;

  bool in_groups;  // of four, for wgmma
  int64_t down, across, spare, row_blocks, column_blocks;
};

// Gives the name of a function for one `mma.sync`. It takes the sums, `a` and `b`.
Text define_mma(Source& out, DType a, DType b);
// `mma.sync`, by each warp.
void multiply_by_warps(Source& out, const Warps& warps, const Factors& factors, const Text& sums);
// `wgmma`, by each warpgroup. Unless they `are_set`, the sums count as 0.
void multiply_by_groups(Source& out, const Warps& warps, const Factors& factors, const Text& sums, bool are_set);

// Multiply-adds of f32. The layout depends on whether each operand has K contiguous.
Layout fma_layout(const Shape& shape, int64_t threads, bool a_runs_down, bool b_runs_down);
void multiply_by_threads(Source& out, const Factors& factors, const Registers& sums, int64_t threads);

}  // namespace tegula::gpu
