#pragma once

// The forms of quantised weights that tg::BlockScaled can hold.

#include <bit>
#include <string>

#include "tegula/types.hpp"

#include "base/dtype.hpp"

namespace tegula {

inline constexpr int64_t shortest_scaled_block = 16;
// The sum of a block's products of bytes then fits in an i32.
inline constexpr int64_t longest_scaled_block = int64_t{1} << 16;

constexpr bool is_scaled_block(int64_t length) {
  return length >= shortest_scaled_block && length <= longest_scaled_block &&
         std::has_single_bit(static_cast<uint64_t>(length));
}

// What completes "needs ..." if `depth` integers of this many bits cannot lie in so many blocks. Otherwise it is empty.
inline std::string block_scaling_fault(int64_t bits, int64_t depth, int64_t blocks) {
  if (bits != 2 && bits != 4 && bits != 8) return fmt::format("integers of 2, 4 or 8 bits, got {}", bits);
  if (depth % blocks == 0 && is_scaled_block(depth / blocks)) return {};
  return fmt::format("blocks whose length is a power of two from {} to {}, got {} numbers in {} blocks",
                     shortest_scaled_block, longest_scaled_block, depth, blocks);
}

// Whether a GPU multiplies 16-bit rows by such weights without storing them unpacked. See backends/gpu/matmul/.
inline bool suits_gpu_registers(const Shape& result, std::int64_t bits, std::int64_t block) {
  constexpr std::int64_t most_rows = 16, column_unit = 16, most_columns = 64, fewest_block_bits = 128;
  return result[0] <= most_rows && result[1] % column_unit == 0 && result[1] <= most_columns &&
         bits * block >= fewest_block_bits;
}

}  // namespace tegula
