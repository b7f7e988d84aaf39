#pragma once

#include <compare>

#include "kernels/family.hpp"

namespace tegula::kernels {

// A quantised matmul, whose weights have only a few bits each. A tile of them becomes floats just before it is
// multiplied. The operands are `a`, [M, K], and the words, scales and zero points of (integer - zero) * scale. `words`
// is u32 [K * bits / 32, N], with the first integer in the lowest bits. `scales` and `zeros` are [K / block, N]. K is
// rounded up for those three.
//
// Its schedule is the rows, columns and depth of an mma.
struct BlockScaledMatmul {
  using Schedule = Shape;
  static constexpr Traits traits = {.packs_weights = true};

  std::int64_t bits = 0;   // 2, 4 or 8
  std::int64_t block = 0;  // how many weights of a column share a scale: a power of two, from 16

  static size_t operand_count() { return 4; }
  static void fields(auto& self, auto&& visit) {
    visit("bits", self.bits);
    visit("block", self.block);
  }
  static Candidates<Schedule> candidates(const Problem& problem, const Target& target);
  static Schedule on_scratchpad(const Problem& problem, const Room& room);
  void trace(const Schedule& tile, const Invocation& call) const;
  auto operator<=>(const BlockScaledMatmul&) const = default;
};

}  // namespace tegula::kernels
