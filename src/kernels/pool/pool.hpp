#pragma once

#include <array>

#include "kernels/conv/convolution.hpp"
#include "kernels/reduce/reduction.hpp"

namespace tegula::kernels {

// The reduction of each window of `x`, which is channels-last. The window moves as a convolution's does, and what lies
// outside `x` is left out. One task makes a tile of the result, [images, height, width, channels].
struct Pool {
  using Schedule = Shape;
  static constexpr Traits traits = {.joins_nests = true};

  Convolution window = {};
  Reduction reduction{};

  static size_t operand_count() { return 1; }
  static void fields(auto& self, auto&& visit) {
    visit("reduction", self.reduction);
    Convolution::window_fields(self.window, visit);
  }
  Candidates<Schedule> candidates(const Problem& problem, const Target& target) const;
  Schedule on_scratchpad(const Problem& problem, const Room& room) const;
  void trace(const Schedule& tile, const Invocation& call) const;
  auto operator<=>(const Pool&) const = default;
};

// In elements. The taps of a larger patch are loaded one by one.
std::int64_t largest_pool_patch(const Target& target, DType type);

}  // namespace tegula::kernels
