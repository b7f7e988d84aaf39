#pragma once

// Reads and writes quantised tensors. Each operator is its float formula between these; the graph finds the bytes
// again.

#include "frontends/onnx/node.hpp"

namespace tegula::onnx::operators {

// The inputs that describe one quantised tensor. A list of scales or zero points lies along `axis`.
struct Quantisation {
  size_t scale;
  size_t zero;  // it may be left out
  int64_t axis = -1;
};

// As f32.
Tensor dequantised(Node& node, Tensor integers, const Quantisation& inputs);
// The input of bytes at `index` less its zero point, as i32. A list of zero points lies along `axis`.
Tensor centred_input(Node& node, size_t index, size_t zero_index, int64_t axis);
// To the zero point's type, or else to `type`.
Tensor quantised(Node& node, Tensor x, const Quantisation& inputs, DType type = u8);

struct Dynamic {
  Tensor bytes, scale, zero;
};
// With the scale and zero point that span all its values, and 0.
Dynamic quantised_dynamically(Tensor x);

}  // namespace tegula::onnx::operators
