#pragma once

// Long sums of floats. Each addition rounds at the size of the running total, so the error of a plain loop grows with
// its length, and past 2^24 equal terms an f32 total stops moving at all. Here the terms are added in blocks, at full
// speed, and the blocks' sums by Kahan's compensated method, whose error does not grow with their number.

#include <array>
#include <cstdint>
#include <functional>

#include "tegula/tegula.hpp"

namespace tegula::kernels {

inline constexpr std::int64_t terms_in_block = 2048;
// The most terms that a convolution or a pool adds in one run. No usual layer has more, and so none pays for blocks.
inline constexpr std::int64_t longest_window_sum = 1 << 15;

// A total that keeps what its roundings have lost. Of integers, a plain one.
class CompensatedSum {
 public:
  explicit CompensatedSum(const Tile& initial);

  void add(const Tile& term);
  // What the total would be after adding the term, which may be a larger tile.
  Tile with(const Tile& term) const;
  const Tile& total() const { return total_; }

 private:
  Tile total_;
  Tile excess_;  // of the total over the exact sum
};

// Traces `add` for each offset of range(0, end, step). It must add to `sum`, and not otherwise use it. Unless `block`
// is 0, the offsets are taken in blocks of that length, which is a multiple of the step.
void accumulate(Tile& sum, const Tile& end, std::int64_t step, std::int64_t block,
                const std::function<void(const Tile&)>& add);

// The block for a loop over a window's taps, or their parts, of which each adds some terms to a sum of this type.
std::int64_t taps_in_block(std::int64_t taps, std::int64_t terms_each, DType type);
// As `accumulate`, for each tap of a window in row-major order. `add` gets its row and column.
void sum_over_window(Tile& sum, const std::array<std::int64_t, 2>& window, std::int64_t terms_each,
                     const std::function<void(const Tile&, const Tile&)>& add);

}  // namespace tegula::kernels
