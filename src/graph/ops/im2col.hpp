#pragma once

// Windows as gathers and scatters. The convolution kernels need to know the weights' shape; these serve any.

#include "graph/ops/tensor.hpp"

namespace tegula::graph::ops {

// How many elements a window has.
Dim tap_count(const std::vector<WindowAxis>& window);
// Where these taps of each window fall along one axis: [taps, windows].
Tensor tap_positions(Tensor taps, const WindowAxis& axis);
// Where these taps of each window fall in the flattened image: [taps, windows]. Taps count in row-major order. The
// padding, and a tap past the window's last, give the image's size.
Tensor tap_offsets(Tensor taps, const Dims& image, const std::vector<WindowAxis>& window);

// As `convolve` and `convolve_transposed`.
Tensor convolve_by_im2col(Tensor x, Tensor weights, const Dim& groups, const std::vector<WindowAxis>& window);
Tensor convolve_transposed_by_col2im(Tensor x, Tensor weights, const Dim& groups, std::vector<WindowAxis> window);

}  // namespace tegula::graph::ops
