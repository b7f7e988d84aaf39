#pragma once

// A reshape may merge axes that no one stride spans, and a later one split them again, as when attention's heads join
// its batch for a while. The views in between then have no layout, but the last one has, and needs no copy.

#include <span>

#include "graph/ir/layout.hpp"

namespace tegula::graph {

// The layout of the last view's result, given that of the first one's operand. Nothing if no strides can express it.
std::optional<Layout> through_views(const Layout& base, std::span<const Value> views);

}  // namespace tegula::graph
