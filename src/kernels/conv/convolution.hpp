#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>

#include "kernels/family.hpp"
#include "kernels/matmul/tiling.hpp"

namespace tegula::kernels {

// As MatmulSchedule.
// A depthwise window with more taps is a loop over them.
inline constexpr std::int64_t unrolled_depthwise_taps = 49;

struct ConvolutionSchedule {
  std::int64_t height = 1;  // of one task's tile of the result
  std::int64_t width = 1;
  Steps channels;
  bool pixels_fastest = false;     // neighbouring tasks share weights, and not pixels
  std::optional<Steps> slab = {};  // the input channels that are in core memory at once, on a device with no cache
  bool bordered = false;           // the operand has its padding written out
  Pieces pieces = {};

  auto operator<=>(const ConvolutionSchedule&) const = default;
  std::string text() const;
  Shape numbers() const { return {height, width, channels.size, slab ? slab->size : 0, pixels_fastest ? 1 : 0}; }
};

// A 2-D convolution of `x`, [images, height, width, inputs], padded with zeros above and on the left. The weights are
// [groups, window height * window width * inputs / groups, outputs / groups], best from tg::pack, and one group needs
// no axis; or, if depthwise, a plain [window height, window width, outputs]; or as winograd.hpp says.
//
// Pairs are height, then width.
struct Convolution {
  using Schedule = ConvolutionSchedule;
  static constexpr Traits traits = {.multiplies = true, .packs_weights = true, .joins_nests = true};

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
  // Whether a GPU makes each row of a task's tile by itself.
  bool goes_by_rows() const { return depthwise() && window[0] * window[1] <= unrolled_depthwise_taps; }
  // How many elements of the operand one window spans.
  std::int64_t reach(int axis) const { return (window[axis] - 1) * dilation[axis] + 1; }

  static size_t operand_count() { return 2; }
  static void window_fields(auto& self, auto&& visit) {
    visit("window", self.window);
    visit("stride", self.stride);
    visit("dilation", self.dilation);
  }
  static void fields(auto& self, auto&& visit) {
    visit("groups", self.groups);
    visit("inputs", self.inputs);
    visit("outputs", self.outputs);
    window_fields(self, visit);
  }
  Candidates<Schedule> candidates(const Problem& problem, const Target& target) const;
  Candidates<Schedule> on_gpu(const Problem& problem, const Target& target) const;
  Schedule on_scratchpad(const Problem& problem, const Room& room) const;
  void trace(const Schedule& schedule, const Invocation& call) const;
  auto operator<=>(const Convolution&) const = default;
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

}  // namespace tegula::kernels
