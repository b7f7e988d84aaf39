#pragma once

// Tensors of bytes that stand for (byte - zero point) * scale. Importers spell that formula out, and the builder finds
// it again by its structure, so every way of writing a quantised model gives the same kernels.

#include "graph/ir/builder.hpp"

namespace tegula::graph {

// The scale and the zero point broadcast to the tensor. The zero point has the integers' type, and the rest is f32.
Value quantise(Builder& graph, Value x, Value scale, Value zero);
Value dequantise(Builder& graph, Value integers, Value scale, Value zero);
// Without the scale, as i32.
Value centred(Builder& graph, Value integers, Value zero);

// As the builder's functions, but computed on bytes. Null unless the operands come from the two functions above.
Value quantised_matmul(Builder& graph, Value a, Value b);
Value quantised_convolution(Builder& graph, Value x, Value weights, int64_t groups, std::vector<WindowAxis> window);
Value quantised_pool(Builder& graph, Value x, const std::vector<WindowAxis>& window);

}  // namespace tegula::graph
