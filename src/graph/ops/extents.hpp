#pragma once

// Between the public tg::Extent and the graph's Dim.

#include "graph/ir/dim.hpp"
#include "tegula/tensor.hpp"

namespace tegula::graph {

// Only its value, or its formula as text.
Extent extent_of(const Dim& dim);
// One that can be computed with.
Extent live_extent(const Dim& dim);
// Throws unless the extent is fixed or live.
Dim dim_of(const Extent& extent);

}  // namespace tegula::graph
