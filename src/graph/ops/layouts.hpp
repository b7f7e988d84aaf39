#pragma once

// A value's memory follows the order in which it is made, which only the planner settles. This foretells it, for ops
// that have one formula for planes and another for images with their channels last.

#include "graph/ir/graph.hpp"

namespace tegula::graph::ops {

// Whether it will be row-major, as a model's inputs mostly are. False if that is not plain from the last few ops.
bool will_be_row_major(Value value);

}  // namespace tegula::graph::ops
