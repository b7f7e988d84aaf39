#pragma once

// Between the public description of a tensor and the graph's. An opaque layout stands for an order of the axes: axis d
// of the buffer is axis order[d] of the tensor.

#include <vector>

#include "graph/ops/extents.hpp"

namespace tegula::onnx {

using graph::extent_of;

// Row-major if the order is empty or changes nothing.
TensorLayout layout_of(const std::vector<int64_t>& order);
// Empty unless the layout is one that `layout_of` can give.
std::vector<int64_t> order_of(TensorLayout opaque);
std::vector<int64_t> inverse(const std::vector<int64_t>& order);
graph::Dims permuted(const graph::Dims& shape, const std::vector<int64_t>& order);

}  // namespace tegula::onnx
