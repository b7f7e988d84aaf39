// The arithmetic of shape rules.

#include "base/error.hpp"
#include "graph/ops/extents.hpp"

namespace tegula {

using graph::dim_of;
using graph::live_extent;

Extent operator+(const Extent& a, const Extent& b) { return live_extent(dim_of(a) + dim_of(b)); }
Extent operator-(const Extent& a, const Extent& b) { return live_extent(dim_of(a) - dim_of(b)); }
Extent operator*(const Extent& a, const Extent& b) { return live_extent(dim_of(a) * dim_of(b)); }

Extent operator/(const Extent& a, const Extent& b) {
  if (b.value == 0) fail(ErrorKind::argument, "the extent {} is divided by 0", dim_of(a).text());
  return live_extent(floor_div(dim_of(a), dim_of(b)));
}

Extent Extent::min(const Extent& a, const Extent& b) { return live_extent(graph::minimum(dim_of(a), dim_of(b))); }
Extent Extent::max(const Extent& a, const Extent& b) { return live_extent(graph::maximum(dim_of(a), dim_of(b))); }

}  // namespace tegula
