#pragma once

// Matrix products with quantised weights, as language models have them. Along K, each block of neighbouring numbers
// shares a scale. A block's length is a power of two, from 16.

#include <cstdint>
#include <optional>

#include "tegula/tile.hpp"

namespace tegula {

// A matrix [K, N] of unsigned integers, each of which stands for (integer - zero point) * scale.
struct BlockScaled {
  Tile words;                      // u32 [K * bits / 32, N]. The first row of each word is in its lowest bits
  Tile scales;                     // floats [K / block, N]
  int bits = 4;                    // 2, 4 or 8
  std::optional<Tile> zeros = {};  // floats, shaped as the scales. Without them, each is 2^(bits - 1)
};

// A matrix [M, K] of bytes, each of which stands for byte * scale.
struct QuantisedRows {
  Tile bytes;   // i8 [M, K]
  Tile scales;  // f32 [M, K / block]
};

// Rounds floats [M, K] so that the greatest magnitude in each block becomes 127.
TEGULA_API QuantisedRows quantise_rows(const Tile& x, std::int64_t block,
                                       detail::Where where = detail::Where::current());
// As f32 [K, N].
TEGULA_API Tile dequantise(const BlockScaled& weights, detail::Where where = detail::Where::current());

// acc + a b, for floats `a` of [M, K]. A device may round each weight to the type of `a`.
TEGULA_API Tile mma(const Tile& a, const BlockScaled& b, const Tile& acc,
                    detail::Where where = detail::Where::current());
// The same for an f32 `acc`, and equal blocks in both. A cpu multiplies each block with integer dot products.
TEGULA_API Tile mma(const QuantisedRows& a, const BlockScaled& b, const Tile& acc,
                    detail::Where where = detail::Where::current());

}  // namespace tegula
