#pragma once

#include <vector>

#include "plan/plan.hpp"

namespace tegula::graph {

// Prepares a step that has no anchor, and whose arguments have the rank of its space. Puts the axes in the order that
// the memory has, drops those of extent 1, and merges neighbours that every argument can treat as one. On the cpu,
// a last axis of a few channels then changes places with the one before it.
void arrange_row_space(Step& step, const std::vector<int64_t>& reduced, bool is_on_cpu = false);

// Of several layouts of one rank, the order of the first that repeats least.
Order dominant_order(const std::vector<Layout>& layouts, size_t rank);

}  // namespace tegula::graph
