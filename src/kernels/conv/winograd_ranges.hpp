#pragma once

// Which patches Winograd's method may take. Its transforms mix all the inputs of a patch, and count on those outside a
// result's window to cancel. They do so only up to their rounding. So a NaN, an infinity or an outlier would spoil the
// whole patch, and a window of zeros would give its neighbours' rounding errors. These tests find such patches, which
// are rare, and the templates compute them directly.
//
// A pixel's magnitude is the greatest of its channels'. It is kept as the bits of that f32, in an i32: these are
// ordered as the magnitudes are, with NaN above infinity, and their maximum is one instruction.

#include "tegula/tegula.hpp"

namespace tegula::kernels {

// For a block of pixels of `image`, [height, width, channels]. `chunk` is [rows, columns, channels at a time], and the
// result [rows, columns].
Tile pixel_magnitudes(const View& image, const Tile& top, const Tile& left, std::int64_t channels, const Shape& chunk);

// Whether no pixel of the patch is much larger than what each result's own window holds. `pixels` is [m + 2, m + 2],
// and `wanted` is the mask of those of the m x m results that exist.
Tile has_even_windows(const Tile& pixels, const Tile& wanted);

// The same for the gradient of the weights, where each tap's result is a sum over the patch of input times gradient:
// whether no such product is much larger than the largest that each tap holds. `gradients` is [m, m].
Tile has_even_taps(const Tile& pixels, const Tile& gradients);

}  // namespace tegula::kernels
