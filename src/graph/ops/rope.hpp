#pragma once

// Rotary position embedding (RoPE): turns pairs of each head's first elements.

#include "graph/ops/tensor.hpp"

namespace tegula::graph::ops {

// `x` is [batch, heads, length, size]. The tables are [batch, length, pairs], and may broadcast.
Tensor rotated(Tensor x, Tensor cosines, Tensor sines, bool interleaved);

// The op itself, and its decomposition. The tables have the rank of `x`, and broadcast along all axes but the last.
Tensor rope(const attr::Rope& form, Tensor x, Tensor cosines, Tensor sines);
Tensor decompose_rope(const attr::Rope& form, Tensor x, Tensor cosines, Tensor sines);

}  // namespace tegula::graph::ops
