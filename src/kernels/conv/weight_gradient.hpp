#pragma once

// The gradient of a convolution's weights: for each tap, the sum over all pixels of input times result's gradient.

#include <optional>
#include <string>

#include "kernels/conv/convolution.hpp"

namespace tegula::kernels {

struct WeightGradient {
  Convolution convolution;
  std::int64_t height = 1;  // of the patch of the gradient that is multiplied at once
  std::int64_t width = 1;
  // There are few weights, so tasks also divide the pixels, into parts whose sums the caller adds.
  std::int64_t pixels_in_part = 1;
  std::int64_t most_parts = 1;  // unless a part would then be longer than `longest_window_sum`

  // Tells apart all whose kernels differ.
  std::string text() const;
};

// The extents are the gradient's, where they are fixed.
WeightGradient plan_weight_gradient(const Convolution& convolution, std::optional<std::int64_t> height,
                                    std::optional<std::int64_t> width);

// A kernel of `x` [images, height, width, inputs], the gradient [images, height, width, outputs], the two pads, and the
// sums: for each part, the shape of the weights in convolution.hpp.
Kernel weight_gradient_kernel(const WeightGradient& plan);

// Winograd's method, for 3 x 3 windows with unit strides: the sums are products of the patches' transforms.
inline constexpr std::int64_t patch_side = 4, patch_points = 36;
// A kernel of `x`, the gradient and the pads; of the transform of each, [points, images, patches down, patches across,
// channels]; and of a flag for each patch, [images, down, across]. A patch that the method must leave out, as
// winograd_ranges.hpp says, is flagged and transformed to zeros.
Kernel patch_transform_kernel();
// Sums the flagged patches directly. A kernel of `x`, the gradient, the pads, the flags as one list, and the sums,
// [outputs, inputs, taps].
Kernel flagged_patches_kernel();

}  // namespace tegula::kernels
