#pragma once

// The gradient of a convolution's weights: for each tap, the sum over all pixels of input times result's gradient.

#include <optional>

#include "kernels/conv/convolution.hpp"
#include "kernels/family.hpp"

namespace tegula::kernels {

// It fills a blank with sums: for each part of the pixels, the shape of the weights in convolution.hpp. It reads `x`
// [images, height, width, inputs], and the gradient [images, height, width, outputs].
struct WeightGradient {
  using Schedule = Shape;
  static constexpr Traits traits = {.wants_dense_operands = true, .keeps_types = true, .updates = true};

  Convolution convolution;
  std::int64_t height = 1;  // of the patch of the gradient that is multiplied at once
  std::int64_t width = 1;
  // If not 0, a patch on tensor cores spans so many images, and its height and width divide the gradient's.
  std::int64_t images = 0;

  // The extents are the gradient's, where they are fixed.
  static WeightGradient of(const Convolution& convolution, std::optional<std::int64_t> height,
                           std::optional<std::int64_t> width);
  // There are few weights, so tasks also divide the pixels, into parts whose sums the caller adds. There are at most so
  // many, unless one would then be longer than `longest_window_sum`.
  static constexpr std::int64_t pixels_in_part = 1024;
  std::int64_t most_parts() const;
  std::int64_t most_parts_on_gpu() const;
  // The same with patches that leave no pixel of a tensor core's step empty, if these extents allow.
  WeightGradient across_images(const Shape& gradient) const;

  static size_t operand_count() { return 3; }
  static void fields(auto& self, auto&& visit) {
    Convolution::fields(self.convolution, visit);
    visit("height", self.height);
    visit("width", self.width);
    visit("images", self.images);
  }
  static Shape tile(const Problem& problem);
  void trace(const Shape& tile, const Invocation& call) const;
  auto operator<=>(const WeightGradient&) const = default;
};

// Winograd's method, for 3 x 3 windows with unit strides: the sums are products of the patches' transforms.
inline constexpr std::int64_t patch_side = 4, patch_points = 36;

// It fills a blank with a flag for each patch, [images, down, across], from `x` and the gradient. The side results are
// the transform of each of those, [points, images, down, across, channels]. A patch that the method must leave out, as
// winograd_ranges.hpp says, is flagged and transformed to zeros.
struct PatchTransform {
  using Schedule = Shape;
  static constexpr Traits traits = {
      .wants_dense_operands = true, .keeps_types = true, .updates = true, .side_results = 2};

  static size_t operand_count() { return 5; }
  static void fields(auto& /*self*/, auto&& /*visit*/) {}
  static Shape tile(const Problem& problem);
  static void trace(const Shape& tile, const Invocation& call);
  auto operator<=>(const PatchTransform&) const = default;
};

// Sums the flagged patches directly, into a blank of [outputs, inputs, taps]. It reads `x`, the gradient, and the flags
// as one list.
struct FlaggedPatches {
  using Schedule = Shape;
  static constexpr Traits traits = {.wants_dense_operands = true, .keeps_types = true, .updates = true};

  static size_t operand_count() { return 4; }
  static void fields(auto& /*self*/, auto&& /*visit*/) {}
  static Shape tile(const Problem& problem);
  static void trace(const Shape& tile, const Invocation& call);
  auto operator<=>(const FlaggedPatches&) const = default;
};

}  // namespace tegula::kernels
