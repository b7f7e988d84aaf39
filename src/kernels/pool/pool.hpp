#pragma once

#include <array>

#include "kernels/conv/convolution.hpp"
#include "kernels/reduce/reduction.hpp"

namespace tegula::kernels {

// The tile of the result, [images, height, width, channels], that one task makes.
Shape schedule_pool(const Shape& result, bool width_is_fixed, bool channels_are_fixed);

// In elements. The taps of a larger patch are loaded one by one.
std::int64_t largest_pool_patch(const Target& target, DType type);

// Traces the reduction of each window of `x`, which is channels-last. The window moves as that of `convolve` does, and
// what lies outside `x` is left out. `result` gives only its extents.
void pool(const View& x, const View& result, const std::array<Tile, 2>& pad, const Convolution& window,
          Reduction reduction, const Shape& tile, const Loops& loops, const Epilogue& finish);

}  // namespace tegula::kernels
