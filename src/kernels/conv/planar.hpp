#pragma once

#include "kernels/conv/convolution.hpp"

namespace tegula::kernels {

// A convolution whose groups have too few outputs to fill a vector. Its vectors lie along the rows of the image
// instead, so `x` and the result are [images, channels, height, width]. The weights are [groups, a group's inputs,
// window width, a group's outputs * window height]. The stride along a row is 1. One task makes a tile of one group's
// planes.
struct PlanarConvolution {
  using Schedule = Shape;
  static constexpr Traits traits = {.wants_dense_operands = true, .keeps_types = true};
  // Past these, the sums of one vector of pixels would not fit in registers, nor a task's inputs in a cache.
  static constexpr std::int64_t most_outputs = 7, most_inputs = 256, tallest_window = 32;

  Convolution convolution = {};

  static size_t operand_count() { return 2; }
  static void fields(auto& self, auto&& visit) { Convolution::fields(self.convolution, visit); }
  Candidates<Schedule> candidates(const Problem& problem, const Target& target) const;
  static Schedule on_scratchpad(const Problem& /*problem*/, const Room& /*room*/) { return {1, 1, 1, 1}; }
  void trace(const Schedule& tile, const Invocation& call) const;
  auto operator<=>(const PlanarConvolution&) const = default;
};

}  // namespace tegula::kernels
