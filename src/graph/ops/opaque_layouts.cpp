#include "graph/ops/opaque_layouts.hpp"

#include <algorithm>

namespace tegula::graph {
namespace {

// An opaque layout has a digit for each axis, counted from 1 so that the rank shows.
constexpr uint64_t radix = 16;

}  // namespace

TensorLayout opaque_layout(const Order& order) {
  if (std::ranges::is_sorted(order)) return TensorLayout::row_major;
  uint64_t code = 0;
  for (const int64_t axis : order) code = code * radix + axis + 1;
  return static_cast<TensorLayout>(code);
}

Order order_of(TensorLayout opaque) {
  Order order;
  for (auto code = static_cast<uint64_t>(opaque); code != 0; code /= radix)
    order.insert(order.begin(), static_cast<int64_t>(code % radix) - 1);
  const Order axes = row_major(order.size());
  return order != axes && std::ranges::is_permutation(order, axes) ? order : Order();
}

Dims permuted(const Dims& shape, const Order& order) {
  Dims result;
  for (const int64_t axis : order) result.push_back(shape[axis]);
  return result;
}

}  // namespace tegula::graph
