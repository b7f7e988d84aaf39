#pragma once

// A few cheap element-wise ops that only feed one anchor need no kernel of their own, if its family reads that operand
// through a kernels::Input.

#include "graph/passes/fusion.hpp"

namespace tegula::graph {

// Leaves the members of such groups to their readers.
void find_prologues(const Usage& usage, Fusion& fusion);

}  // namespace tegula::graph
