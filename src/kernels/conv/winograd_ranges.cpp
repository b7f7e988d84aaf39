#include "kernels/conv/winograd_ranges.hpp"

#include <limits>

namespace tegula::kernels {
namespace {

constexpr std::int64_t window_side = 3;
// A result's error grows in proportion to the ratio of its patch's magnitude to its window's. At this ratio it is
// still under 1e-5 of the result's scale, and the activations of trained networks seldom reach it.
constexpr float widest_ratio = 32;
// Below this, neither the transforms nor their products with weights overflow.
constexpr float largest_magnitude = 0x1p100F;

Tile as_float(const Tile& magnitude) { return bitcast(magnitude, f32); }
Tile greatest(const Tile& block) { return max(max(block, 0), 0); }

// False for NaN.
Tile is_within_range(const Tile& largest, const Tile& least) {
  return (largest <= least * widest_ratio) & (largest < largest_magnitude);
}

// The greatest of each three neighbours along the axis.
Tile sliding_maximum(const Tile& block, int axis) {
  Shape shape = block.shape();
  shape[axis] -= window_side - 1;
  const auto shifted = [&](std::int64_t by) { return slice(block, {axis == 0 ? by : 0, axis == 1 ? by : 0}, shape); };
  return maximum(maximum(shifted(0), shifted(1)), shifted(2));
}

}  // namespace

Tile pixel_magnitudes(const View& image, const Tile& top, const Tile& left, std::int64_t channels, const Shape& chunk) {
  constexpr std::int32_t all_but_sign = std::numeric_limits<std::int32_t>::max();
  const auto magnitudes = [&](const Tile& channel) {
    return bitcast(cast(load(image, {top, left, channel}, chunk), f32), i32) & all_but_sign;
  };
  Tile most = magnitudes(std::int64_t{0});
  for (const Tile& channel : range(chunk[2], channels, chunk[2])) most = maximum(most, magnitudes(channel));
  return max(most, 2);
}

Tile has_even_windows(const Tile& pixels, const Tile& wanted) {
  const Tile windows = sliding_maximum(sliding_maximum(pixels, 0), 1), largest = greatest(windows);
  const Tile least = min(min(select(wanted, windows, largest), 0), 0);
  return is_within_range(as_float(largest), as_float(least));
}

Tile has_even_taps(const Tile& pixels, const Tile& gradients) {
  const Tile largest_gradient = as_float(greatest(gradients)), largest = as_float(greatest(pixels)) * largest_gradient;
  Tile least = largest;
  for (std::int64_t down = 0; down < window_side; ++down)
    for (std::int64_t across = 0; across < window_side; ++across) {
      const Tile products = as_float(slice(pixels, {down, across}, gradients.shape())) * as_float(gradients);
      least = minimum(least, as_float(greatest(bitcast(products, i32))));
    }
  return is_within_range(largest, least) & (largest_gradient < largest_magnitude);
}

}  // namespace tegula::kernels
