#pragma once

#include "kernels/family.hpp"

namespace tegula::kernels {

// Pools bilinear samples of regions of `x`, [images, height, width, channels]. For each region it reads its image,
// [regions], and then its start, the size of a bin and the number of samples in one, each [regions, 2] with x first.
// The result is [regions, bins down, bins across, channels].
struct RoiAlign {
  using Schedule = Shape;
  static constexpr Traits traits = {.wants_dense_operands = true, .keeps_types = true, .stores_runs = true};

  bool takes_maximum = false;  // of the samples' weighted corners, and not their mean

  static size_t operand_count() { return 5; }
  static void fields(auto& self, auto&& visit) { visit("takes_maximum", self.takes_maximum); }
  static Shape tile(const Problem& problem);
  void trace(const Shape& tile, const Invocation& call) const;
  auto operator<=>(const RoiAlign&) const = default;
};

}  // namespace tegula::kernels
