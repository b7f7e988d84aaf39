#pragma once

// The attributes that place a window, which convolutions and pools share.

#include "frontends/onnx/node.hpp"

namespace tegula::onnx::operators {

using graph::WindowAxis;

struct Windows {
  std::vector<WindowAxis> axes;
  Dims padded;  // the input's spatial extents with both pads
};

// An attribute of `count` integers. `least` is also the default.
Integers list_of(const Node& node, std::string_view name, size_t count, int64_t least);
// The extents after the batch's and the channels'.
Dims spatial_extents(Tensor x);
Windows windows_over(const Node& node, const Dims& image, const Dims& sizes);
// Of `x` and `weights`, as the node's attributes say.
Tensor convolved(Node& node, Tensor x, Tensor weights);

}  // namespace tegula::onnx::operators
