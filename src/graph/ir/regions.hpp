#pragma once

// Which loop each node is in. A graph is one flat list, and a node is in a loop's region because it depends on one of
// that loop's carried values. So the passes need know nothing of loops, and what does not change from one iteration to
// the next is computed before the first.

#include <vector>

#include "graph/ir/graph.hpp"

namespace tegula::graph {

class Regions {
 public:
  explicit Regions(const Graph& graph);

  // The head of the innermost loop, or null outside all. A loop's own head and end lie outside it.
  Value of(Value node) const { return heads_[node->id]; }

 private:
  Values heads_;
};

// The places among a `repeat`'s operands.
enum RepeatOperand : std::uint8_t { repeat_head, repeat_goes_on, repeat_first_pair };

}  // namespace tegula::graph
