#pragma once

// Shape arithmetic: ops on small tensors whose elements are Dims.

#include <optional>

#include "graph/ir/graph.hpp"

namespace tegula::graph {

// Larger tensors are left to kernels.
inline constexpr int64_t fold_limit = 64;

// The node's elements, if it is small, its operands are all `known`, and Dims can express the result.
std::optional<Dims> fold(const Node& node);

}  // namespace tegula::graph
