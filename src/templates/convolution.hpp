#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>

#include "templates/product.hpp"

namespace tegula::templates {

// The part of a 2-D convolution that its weights and attributes fix. Pairs are height, then width.
struct Convolution {
  std::int64_t groups = 1;
  std::int64_t inputs = 1;  // channels, over all groups
  std::int64_t outputs = 1;
  std::array<std::int64_t, 2> window = {1, 1};
  std::array<std::int64_t, 2> stride = {1, 1};
  std::array<std::int64_t, 2> dilation = {1, 1};

  bool depthwise() const { return groups > 1 && groups == inputs && groups == outputs; }
  auto operator<=>(const Convolution&) const = default;
};

// As MatmulSchedule.
struct ConvolutionSchedule {
  std::int64_t height = 1;  // of one task's tile of the result
  std::int64_t width = 1;
  Steps channels;
  bool pixels_fastest = false;     // neighbouring tasks share weights, and not pixels
  std::optional<Steps> slab = {};  // the input channels that are in core memory at once, on a device with no cache

  auto operator<=>(const ConvolutionSchedule&) const = default;
  std::string text() const;
};

// `result` is [images, height, width, outputs]. Unless its height and width are fixed, they fall into a few classes.
ConvolutionSchedule schedule_convolution(const Convolution& convolution, const Shape& result, bool size_is_fixed,
                                         const Target& target, int threads);

// Traces a convolution of `x`, [images, height, width, inputs], padded with zeros by `pad` above and on the left.
// `result` gives only its extents. `weights` is [groups, window height * window width * inputs / groups,
// outputs / groups], best from tg::pack; or, if depthwise, a plain [window height, window width, outputs].
void convolve(const View& x, const View& weights, const View& result, const std::array<Tile, 2>& pad,
              const Convolution& convolution, const ConvolutionSchedule& schedule, const Epilogue& finish);

}  // namespace tegula::templates
