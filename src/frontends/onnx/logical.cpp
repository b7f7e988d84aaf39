#include "frontends/onnx/logical.hpp"

#include <algorithm>
#include <numeric>

namespace tegula::onnx {
namespace {

// An opaque layout has a digit for each axis, counted from 1 so that the rank shows.
constexpr uint64_t radix = 16;

}  // namespace

TensorLayout layout_of(const std::vector<int64_t>& order) {
  if (std::ranges::is_sorted(order)) return TensorLayout::row_major;
  uint64_t code = 0;
  for (const int64_t axis : order) code = code * radix + axis + 1;
  return static_cast<TensorLayout>(code);
}

std::vector<int64_t> order_of(TensorLayout opaque) {
  std::vector<int64_t> order;
  for (auto code = static_cast<uint64_t>(opaque); code != 0; code /= radix)
    order.insert(order.begin(), static_cast<int64_t>(code % radix) - 1);
  std::vector<int64_t> axes(order.size());
  std::iota(axes.begin(), axes.end(), 0);
  return order != axes && std::ranges::is_permutation(order, axes) ? order : std::vector<int64_t>();
}

std::vector<int64_t> inverse(const std::vector<int64_t>& order) {
  std::vector<int64_t> back(order.size());
  for (int64_t axis = 0; axis < std::ssize(order); ++axis) back[order[axis]] = axis;
  return back;
}

graph::Dims permuted(const graph::Dims& shape, const std::vector<int64_t>& order) {
  graph::Dims result;
  for (const int64_t axis : order) result.push_back(shape[axis]);
  return result;
}

}  // namespace tegula::onnx
