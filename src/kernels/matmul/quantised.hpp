#pragma once

#include <compare>

#include "kernels/matmul/matmul.hpp"

namespace tegula::kernels {

// A quantised matmul, whose weights have only a few bits each. The operands are:
//
//   a              [M, K]: floats, or the bytes of QuantiseRows if it `takes_bytes`
//   words, scales  as in tg::BlockScaled. K is rounded up to whole blocks for these
//   zeros          likewise, if it `has_zeros`
//   a's scales     the side result of QuantiseRows, if it `takes_bytes`
struct BlockScaledMatmul {
  using Schedule = MatmulSchedule;
  static constexpr Traits traits = {.multiplies = true, .packs_weights = true, .joins_nests = true};

  std::int64_t bits = 0;   // 2, 4 or 8
  std::int64_t block = 0;  // how many weights of a column share a scale: a power of two, from 16
  bool has_zeros = false;
  bool may_take_bytes = false;  // the model permits rounding `a` to 8 bits
  bool takes_bytes = false;

  size_t operand_count() const { return 3 + (has_zeros ? 1 : 0) + (takes_bytes ? 1 : 0); }
  static void fields(auto& self, auto&& visit) {
    visit("bits", self.bits);
    visit("block", self.block);
    visit("has_zeros", self.has_zeros);
    visit("may_take_bytes", self.may_take_bytes);
    visit("takes_bytes", self.takes_bytes);
  }
  Candidates<Schedule> candidates(const Problem& problem, const Target& target) const;
  Schedule on_gpu(const Problem& problem, const Target& target) const;
  static Schedule on_scratchpad(const Problem& problem, const Room& room);
  void trace(const Schedule& schedule, const Invocation& call) const;
  auto operator<=>(const BlockScaledMatmul&) const = default;
};

// tg::quantise_rows of `x`, [M, K], with K rounded up to whole blocks. It gives the bytes, and its side result is their
// scales.
struct QuantiseRows {
  using Schedule = Shape;
  static constexpr Traits traits = {.keeps_types = true, .side_results = 1};

  std::int64_t block = 0;

  static size_t operand_count() { return 2; }
  static void fields(auto& self, auto&& visit) { visit("block", self.block); }
  Shape tile(const Problem& problem) const;
  void trace(const Shape& tile, const Invocation& call) const;
  auto operator<=>(const QuantiseRows&) const = default;
};

}  // namespace tegula::kernels
