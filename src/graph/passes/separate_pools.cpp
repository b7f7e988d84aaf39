// The sum or the maximum of a window is that of its rows' sums or maxima. So a large window becomes two thin ones, and
// each result takes height + width taps in place of their product.

#include "graph/passes/rules.hpp"

namespace tegula::graph {

Value separate_pools(Builder& builder, Value node) {
  if (node->op != Op::pool_nchw || node->rank() != 4) return nullptr;
  const auto& [window, reduction] = node->as<attr::PoolNchw>();
  // The rows' sums would be rounded to 16 bits.
  if (reduction == Reduction::argmax || (reduction == Reduction::sum && is_half(node->dtype))) return nullptr;
  const std::vector<WindowAxis> axes = axes_of(window, std::span(node->shape).subspan(2));
  const int64_t height = axes[0].fixed_size(), width = axes[1].fixed_size();
  // The first pass makes every row of the image. Saving less than half of the taps would not pay for storing those.
  if (height * width <= 2 * (width * axes[0].stride + height)) return nullptr;
  const Value image = node->operands[0];
  const Value rows = builder.pool(reduction, image, {{.extent = image->shape[2]}, axes[1]});
  return builder.pool(reduction, rows, {axes[0], {.extent = axes[1].extent}});
}

}  // namespace tegula::graph
