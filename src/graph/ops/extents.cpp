#include "graph/ops/extents.hpp"

#include "base/error.hpp"
#include "base/internals.hpp"

namespace tegula::graph {

Extent extent_of(const Dim& dim) { return dim.is_constant() ? Extent(dim.evaluate({})) : Extent(dim.text()); }

Extent live_extent(const Dim& dim) {
  Extent extent = extent_of(dim);
  // A negative value would otherwise read as an unknown one.
  if (extent.value < 0) detail::Internals::state(extent) = std::make_shared<const Dim>(dim);
  return extent;
}

Dim dim_of(const Extent& extent) {
  if (extent.value >= 0) return extent.value;
  if (const auto& formula = detail::Internals::state(extent)) return *static_cast<const Dim*>(formula.get());
  fail(ErrorKind::argument, "the extent {} is neither fixed nor computed from those that a shape rule was given",
       extent.name.empty() ? std::to_string(extent.value) : "'" + extent.name + "'");
}

}  // namespace tegula::graph
