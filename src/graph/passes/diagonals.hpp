#pragma once

// Proves that a tensor which is computed from positions alone has one value on each side of a line through the scores,
// as a causal mask has.

#include <optional>

#include "graph/ir/graph.hpp"

namespace tegula::graph {

// An element is `before` if key < slope * query + offset, and otherwise `after`.
struct Diagonal {
  int64_t slope = 1;  // or 0
  Dim offset = 0;
  Word before = 0, after = 0;
};

// Of a tensor that broadcasts to scores of [..., queries, keys].
std::optional<Diagonal> find_diagonal(Value tensor, const Dim& queries, const Dim& keys);

}  // namespace tegula::graph
