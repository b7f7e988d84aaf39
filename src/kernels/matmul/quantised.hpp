#pragma once

// A product whose weights have only a few bits each. A tile of them becomes floats just before it is multiplied.

#include <compare>

#include "kernels/epilogue.hpp"

namespace tegula::kernels {

struct WeightFormat {
  std::int64_t bits = 0;   // 2, 4 or 8
  std::int64_t block = 0;  // how many weights of a column share a scale: a power of two, from 16

  auto operator<=>(const WeightFormat&) const = default;
};

// The rows, columns and depth of an mma. It fits in `bytes`, where the device has a core memory.
Shape schedule_block_scaled(std::int64_t rows, const Target& target, std::int64_t bytes = 0);

// Traces the product of `a`, [M, K], and (integer - zero) * scale. `words` is u32 [K * bits / 32, N], with the first
// integer in the lowest bits. `scales` and `zeros` are [K / block, N]. K is rounded up for those three.
void block_scaled_matmul(const View& a, const View& words, const View& scales, const View& zeros,
                         const WeightFormat& form, const Shape& tile, const Epilogue& finish);

}  // namespace tegula::kernels
