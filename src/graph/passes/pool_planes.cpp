// A pool takes its image channels-last, so one that lies in planes would be transposed on the way in, and mostly on the
// way out again. That takes longer than the pool. Instead each plane counts as an image of one channel, and the vectors
// then lie along its rows.

#include "graph/ops/layouts.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {

Value pool_planes(Builder& builder, Value node) {
  constexpr int64_t narrowest_plane = 12, widest_stride = 4;
  if (node->op != Op::pool_nchw || node->shape[1] == 1 || node->shape.back().estimate() < narrowest_plane)
    return nullptr;
  const auto& [window, reduction] = node->as<attr::PoolNchw>();
  const ops::Tensor x(builder, node->operands[0]);
  if (window.strides.back() > widest_stride || !ops::will_be_row_major(x.value())) return nullptr;
  const ops::Tensor planes = x.regrouped(0, 2, {x.extent(0) * x.extent(1), 1});
  return builder.pool(reduction, planes.value(), axes_of(window, std::span(node->shape).subspan(2)));
}

}  // namespace tegula::graph
