#pragma once

// Tensors of integers that stand for (integer - zero point) * scale. Front ends spell that formula out, and a pass
// finds it again by its structure, so every way of writing a quantised model gives the same kernels.
//
// Activations are kept without signs, and weights with them, which is what x86 multiplies. Flipping a byte's top bit
// turns one kind into the other, and moves its zero point by 128.

#include "graph/ops/tensor.hpp"

namespace tegula::graph::ops {

// The scale and the zero point broadcast to the tensor. The zero point has the integers' type, and the rest is f32.
Tensor quantise(Tensor x, Tensor scale, Tensor zero);
Tensor dequantise(Tensor integers, Tensor scale, Tensor zero);
// Without the scale, as i32.
Tensor centred(Tensor integers, Tensor zero);

// What is left of quantising once `x` has been divided by the scale.
Tensor rounded_steps(Tensor steps, Tensor zero);
// A scale or a zero point with each element `block` times along the axis, up to this extent.
Tensor spread_over_blocks(Tensor parameter, int64_t axis, int64_t block, const Dim& extent);
// Along the last axis, the integers of this many bits in each u8, and u8s of that many bits put into u32s. The lowest
// bits come first.
Tensor unpacked(Tensor bytes, int64_t bits);
Tensor as_words(Tensor integers, int64_t bits);
// Bytes of the other kind.
Tensor flipped(Tensor bytes);
// The difference, but just `a` where `b` is 0.
inline Tensor less_zero_point(Tensor a, Tensor b) { return uniform_value(b.value()) == 0 ? a : a - b; }

}  // namespace tegula::graph::ops
