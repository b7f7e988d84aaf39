#pragma once

#include "kernels/family.hpp"

namespace tegula::kernels {

// A copy of an image, [images, height, width, channels], with its padding of zeros above and on the left. Any other
// part of the result that lies outside the image is 0 too.
struct ZeroPad {
  using Schedule = Shape;
  static constexpr Traits traits = {.end_of_inputs = 1};

  static size_t operand_count() { return 1; }
  static void fields(auto& /*self*/, auto&& /*visit*/) {}
  static Shape tile(const Problem& problem);
  static void trace(const Shape& tile, const Invocation& call);
  auto operator<=>(const ZeroPad&) const = default;
};

}  // namespace tegula::kernels
