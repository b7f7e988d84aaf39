#pragma once

// Convolutions and pools. Images are [images, channels, spatial...], unless a comment says otherwise.

#include "graph/ops/tensor.hpp"

namespace tegula::graph::ops {

// As Builder::convolution, but over any number of axes, and the weights' shape may vary.
Tensor convolve(Tensor x, Tensor weights, int64_t groups, const std::vector<WindowAxis>& window);
// Its result has its channels last. `weights` is [groups, a group's outputs, a group's inputs, window...]. Each axis of
// the window gives the result's extent, and how much is cropped before it.
Tensor transposed_convolution(Tensor x, Tensor weights, int64_t groups, const std::vector<WindowAxis>& window);
// The same as front ends have it: `weights` is [inputs, a group's outputs, window...], and the channels come second.
Tensor convolve_transposed(Tensor x, Tensor weights, int64_t groups, const std::vector<WindowAxis>& window);
// The mean of each window. The padding counts too if the spatial extents are given with it.
Tensor average_pool(Tensor x, std::vector<WindowAxis> window, const std::optional<Dims>& padded = {});

// The decompositions of these ops.
Tensor decompose_conv_nchw(const Node& node, Tensor x, Tensor weights);
Tensor decompose_pool_nchw(const Node& node, Tensor x);
Tensor decompose_weight_gradient(const Node& node, Tensor x, Tensor gradient, bool is_on_gpu = false);

}  // namespace tegula::graph::ops
