#pragma once

// What the attention operators share. Queries, keys and values are [batch, heads, length, size].

#include "frontends/onnx/node.hpp"
#include "graph/ops/attention.hpp"
#include "graph/ops/rope.hpp"

namespace tegula::onnx::operators {

// From [batch, length, heads * size], and back.
Tensor split_heads(Tensor x, const Dim& heads);
Tensor join_heads(Tensor x);
// The node's attribute that counts heads.
int64_t heads_of(const Node& node, std::string_view name);

// With the node's `softcap` and `scale`. If that is missing or 0, it is the usual factor.
graph::ops::Attention attention_of(const Node& node, Tensor queries, Tensor keys, Tensor values);
// The end of the keys that each query sees under a causal mask, given the position of the first query.
Tensor causal_end(const Node& node, const Dim& queries, Tensor first_position);

// RoPE of the node's first input, which has rank 3 or 4, as its attributes say.
Tensor rotated_input(Node& node, const Dim& heads, Tensor cosines, Tensor sines);

}  // namespace tegula::onnx::operators
