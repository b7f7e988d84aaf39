#include "kernels/family.hpp"

#include "base/shape.hpp"

namespace tegula::kernels {

Shape extents_of(const Axes& axes) {
  Shape extents;
  for (const RowAxis& axis : axes) extents.push_back(axis.extent);
  return extents;
}

Work work_in_tiles(const Axes& axes, const Shape& tile, double cycles) {
  Work work{.cycles = cycles};
  for (size_t axis = 0; axis < axes.size(); ++axis)
    if (!axes[axis].reduced) work.row_tiles *= double(ceil_div(axes[axis].extent, std::max<int64_t>(tile[axis], 1)));
  return work;
}

Candidates<Shape> only_tile(const Problem& problem, const Shape& tile, int64_t loads, const Target& target) {
  const double vectors = double(element_count(extents_of(problem.result))) / target.lanes;
  return {{tile, work_in_tiles(problem.result, tile, vectors * double(loads))}};
}

}  // namespace tegula::kernels
