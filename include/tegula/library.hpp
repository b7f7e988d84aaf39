#pragma once

// What accelerators offer as single instructions, as functions on tiles. They are written in the language itself, and
// touch no memory. An image has its channels last, and no padding is added: load it with its halo.

#include <optional>

#include "tegula/tile.hpp"

namespace tegula {

// x [..., K] times weights [K, N], plus bias [N]. Integers of 8 or 16 bits give i32, and f16 or bf16 give f32; the bias
// has the result's type.
TEGULA_API Tile fully_connected(const Tile& x, const Tile& weights, const std::optional<Tile>& bias = {},
                                detail::Where where = detail::Where::current());

// Slides weights [window..., C, F] over image [extents..., C], giving [positions..., F]. Types and bias are as for
// fully_connected. With no stride, every stride is 1.
TEGULA_API Tile convolution(const Tile& image, const Tile& weights, const std::optional<Tile>& bias = {},
                            const Shape& stride = {}, detail::Where where = detail::Where::current());

struct Pooled {
  Tile values;
  Tile indices;  // i64: the row-major position in its window of the first maximum, or of the first NaN
};

// The maximum of each window of image [extents..., C], channel by channel. With no stride, the windows just touch.
TEGULA_API Pooled max_pool(const Tile& image, const Shape& window, const Shape& stride = {},
                           detail::Where where = detail::Where::current());

struct Compacted {
  Tile values;  // those kept, in order, then zeros
  Tile count;   // i64, with the last axis dropped
};

// Moves the values whose mask is true to the front of the last axis.
TEGULA_API Compacted compact(const Tile& values, const Tile& mask, detail::Where where = detail::Where::current());

// Element i of x's last axis meets element i % n of a pattern of shape [n]. The last repeat may be cut short.
TEGULA_API Tile add_repeated(const Tile& x, const Tile& pattern, detail::Where where = detail::Where::current());
TEGULA_API Tile multiply_repeated(const Tile& x, const Tile& pattern, detail::Where where = detail::Where::current());

}  // namespace tegula
