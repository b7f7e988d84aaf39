#pragma once

// The parts of attention, spelled as an exporter would, so that they fuse in the same way. Queries, keys and values are
// [batch, heads, length, size].

#include "frontends/onnx/node.hpp"

namespace tegula::onnx::operators {

// From [batch, length, heads * size], and back.
Tensor split_heads(Tensor x, const Dim& heads);
Tensor join_heads(Tensor x);
// The node's attribute that counts heads.
int64_t heads_of(const Node& node, std::string_view name);

// The products of queries and keys, in f32 or wider. They are multiplied by the node's `scale`, or if that is missing
// or 0 by the usual factor. Keys may have fewer heads.
Tensor scaled_scores(const Node& node, Tensor queries, Tensor keys);
// With the node's `softcap` applied.
Tensor capped(const Node& node, Tensor scores);
// Whether each query may see each key, given the position of the first query: [..., queries, keys].
Tensor causal_mask(const Node& node, Tensor scores, Tensor first_position);
// The sums of the values with these probabilities. Values may have fewer heads.
Tensor mixed(Tensor probs, Tensor values);

// Turns pairs of each head's first elements. The tables are [batch, length, pairs], and may broadcast.
Tensor rotated(Tensor x, Tensor cosines, Tensor sines, bool interleaved);
// The same for the node's first input, which has rank 3 or 4, as its attributes say.
Tensor rotated_input(Node& node, const Dim& heads, Tensor cosines, Tensor sines);

}  // namespace tegula::onnx::operators
