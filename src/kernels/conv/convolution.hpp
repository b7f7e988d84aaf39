#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>

#include "kernels/cost.hpp"
#include "kernels/matmul/tiling.hpp"

namespace tegula::kernels {

// The part of a 2-D convolution that its weights and attributes fix. Pairs are height, then width.
struct Convolution {
  std::int64_t groups = 1;
  std::int64_t inputs = 1;  // channels, over all groups
  std::int64_t outputs = 1;
  std::array<std::int64_t, 2> window = {1, 1};
  std::array<std::int64_t, 2> stride = {1, 1};
  std::array<std::int64_t, 2> dilation = {1, 1};
  std::int64_t winograd = 0;  // if its weights are transformed: the side of a patch of the result, 2 or 4

  bool depthwise() const { return groups > 1 && groups == inputs && groups == outputs; }
  // Whether a tap has too few channels for a GPU to multiply it by itself.
  bool lists_taps() const { return inputs / groups < 8; }
  // How many elements of the operand one window spans.
  std::int64_t reach(int axis) const { return (window[axis] - 1) * dilation[axis] + 1; }
  auto operator<=>(const Convolution&) const = default;
};

// As MatmulSchedule.
struct ConvolutionSchedule {
  std::int64_t height = 1;  // of one task's tile of the result
  std::int64_t width = 1;
  Steps channels;
  bool pixels_fastest = false;     // neighbouring tasks share weights, and not pixels
  std::optional<Steps> slab = {};  // the input channels that are in core memory at once, on a device with no cache
  bool bordered = false;           // the operand has its padding written out

  auto operator<=>(const ConvolutionSchedule&) const = default;
  std::string text() const;
};

struct ConvolutionProblem {
  Convolution convolution;
  Shape result;               // [images, height, width, outputs]
  bool size_is_fixed = true;  // otherwise heights and widths fall into a few classes
  bool bordered = false;
  DType input = f32;
};

std::vector<ConvolutionSchedule> convolution_schedules(const ConvolutionProblem& problem);
Work work_of(const ConvolutionProblem& problem, const ConvolutionSchedule& schedule, const Target& target);

// Traces a convolution of `x`, [images, height, width, inputs], padded with zeros by `pad` above and on the left.
// `result` gives only its extents. `weights` is [groups, window height * window width * inputs / groups,
// outputs / groups], best from tg::pack, and one group needs no axis; or, if depthwise, a plain [window height, window
// width, outputs]; or as winograd.hpp says.
void convolve(const View& x, const View& weights, const View& result, const std::array<Tile, 2>& pad,
              const Convolution& convolution, const ConvolutionSchedule& schedule, const Loops& loops,
              const Epilogue& finish);

}  // namespace tegula::kernels
