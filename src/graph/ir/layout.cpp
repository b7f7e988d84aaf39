#include "graph/ir/layout.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tegula::graph {

Order row_major(size_t rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order inverse(const Order& order) {
  Order result(order.size());
  for (size_t place = 0; place < order.size(); ++place) result[order[place]] = static_cast<int64_t>(place);
  return result;
}

Layout Layout::dense(const Dims& shape, const Order& order) {
  Layout layout{shape, Dims(shape.size())};
  Dim stride = 1;
  for (size_t place = order.size(); place-- > 0;) {
    const Dim& extent = shape[order[place]];
    if (extent != 1) layout.strides[order[place]] = stride;
    stride = stride * extent;
  }
  return layout;
}

Layout Layout::strided(const Dims& shape, const Dims& strides) {
  Layout layout = dense(shape);
  for (size_t axis = 0; axis < strides.size(); ++axis)
    if (shape[axis] != 1) layout.strides[axis] = strides[axis];
  return layout;
}

std::pair<Dim, Dim> Layout::span() const {
  Dim low = offset, end = offset + 1;
  for (size_t axis = 0; axis < rank(); ++axis) {
    const Dim reach = (shape[axis] - 1) * strides[axis];
    low = low + minimum(reach, 0);
    end = end + maximum(reach, 0);
  }
  return {low, end};
}

Order Layout::order() const {
  Order result = row_major(rank());
  Order moving = result;
  std::erase_if(moving, [&](int64_t axis) { return strides[axis] == 0; });
  // A dense layout's strides divide one another, which settles its order. An estimate could be wrong, as that of 6 / n
  // is.
  const auto is_outside = [](const Dim& a, const Dim& b) {
    const bool is_multiple = exact_div(a, b).has_value();
    return is_multiple != exact_div(b, a).has_value() ? is_multiple : std::abs(a.estimate()) > std::abs(b.estimate());
  };
  for (auto last = moving.begin(); last != moving.end(); ++last)
    for (auto axis = last; axis != moving.begin() && is_outside(strides[*axis], strides[axis[-1]]); --axis)
      std::iter_swap(axis, axis - 1);
  auto next = moving.begin();
  for (int64_t& axis : result)
    if (strides[axis] != 0) axis = *next++;
  return result;
}

Layout Layout::transposed(const Order& axes) const {
  Layout result{{}, {}, offset};
  for (const int64_t axis : axes) {
    result.shape.push_back(shape[axis]);
    result.strides.push_back(strides[axis]);
  }
  return result;
}

// Merges the axes into evenly spaced runs, from the innermost, and splits each run into whole new axes.
std::optional<Layout> Layout::reshaped(const Dims& new_shape) const {
  Layout result = dense(new_shape);
  result.offset = offset;
  if (std::ranges::count(shape, 0) > 0) return result;
  size_t unplaced = new_shape.size();
  Dim run_extent = 1;
  Dim run_stride = 1;
  // The outermost run takes all the axes that are left: a guard has made the counts equal.
  const auto split_run = [&](bool is_outermost) {
    Dim covered = 1;
    while (unplaced > 0 && (is_outermost || covered != run_extent)) {
      const Dim& extent = new_shape[--unplaced];
      if (extent != 1) result.strides[unplaced] = run_stride * covered;
      covered = covered * extent;
    }
    return covered == run_extent;
  };
  for (size_t axis = rank(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (strides[axis] != run_stride * run_extent) {
      if (!split_run(false)) return std::nullopt;
      run_extent = 1;
      run_stride = strides[axis];
    }
    run_extent = run_extent * shape[axis];
  }
  split_run(true);
  return result;
}

Layout Layout::narrowed(size_t axis, const Dim& start, const Dim& count, int64_t step) const {
  Layout result = *this;
  result.shape[axis] = count;
  result.strides[axis] = count == 1 ? 0 : strides[axis] * step;
  result.offset = offset + start * strides[axis];
  return result;
}

std::optional<Layout> Layout::viewed(const Node& view) const {
  if (view.op == Op::reshape) return reshaped(view.shape);
  if (view.op == Op::transpose) return transposed(view.as<attr::Transpose>().order);
  if (view.op == Op::unfold) {
    Layout windows = narrowed(rank() - 1, 0, view.shape.end()[-2], view.as<attr::Unfold>().step);
    windows.shape.push_back(view.shape.back());
    windows.strides.push_back(view.shape.back() == 1 ? 0 : strides.back());
    return windows;
  }
  Layout result = *this;
  for (size_t axis = 0; axis < rank(); ++axis) {
    if (view.op == Op::slice) {
      const auto& [starts, steps] = view.as<attr::Slice>();
      result = result.narrowed(axis, starts[axis], view.shape[axis], steps[axis]);
    } else if (shape[axis] != view.shape[axis]) {
      result.shape[axis] = view.shape[axis];
      result.strides[axis] = strides[axis] * (1 - equal(shape[axis], 1));
    }
  }
  return result;
}

}  // namespace tegula::graph
