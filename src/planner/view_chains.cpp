#include "planner/view_chains.hpp"

#include <algorithm>

#include "graph/ir/graph.hpp"

namespace tegula::graph {
namespace {

// An axis is a list of factors, the outermost first, each with a stride of its own. None has the extent 1.
struct Factor {
  Dim extent, stride;
};
using Axis = std::vector<Factor>;
using Axes = std::vector<Axis>;

void append_merging(Axis& axis, const Factor& inner) {
  if (inner.extent == 1) return;
  if (axis.empty() || axis.back().stride != inner.stride * inner.extent) return axis.push_back(inner);
  axis.back() = {axis.back().extent * inner.extent, inner.stride};
}

// Takes an axis of this extent from the inner end.
std::optional<Axis> split_off(Axis& all, Dim extent) {
  Axis axis;
  while (extent != 1) {
    if (all.empty()) return std::nullopt;
    Factor& last = all.back();
    if (const std::optional<Dim> left = exact_div(extent, last.extent)) {
      axis.insert(axis.begin(), last);
      all.pop_back();
      extent = *left;
    } else if (const std::optional<Dim> rest = exact_div(last.extent, extent)) {
      axis.insert(axis.begin(), {extent, last.stride});
      last = {*rest, last.stride * std::exchange(extent, 1)};
    } else {
      return std::nullopt;
    }
  }
  return axis;
}

std::optional<Axes> reshaped(const Axes& axes, const Dims& shape) {
  Axis all;
  for (const Axis& axis : axes)
    for (const Factor& factor : axis) append_merging(all, factor);
  Axes result(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    std::optional<Axis> own = split_off(all, shape[axis]);
    if (!own) return std::nullopt;
    result[axis] = std::move(*own);
  }
  return all.empty() ? std::optional(result) : std::nullopt;
}

std::optional<Axes> viewed(Axes axes, const Node& view, Dim& offset) {
  if (view.op == Op::reshape) return reshaped(axes, view.shape);
  if (view.op == Op::transpose) {
    Axes result;
    for (const int64_t axis : view.as<attr::Transpose>().order) result.push_back(axes[axis]);
    return result;
  }
  if (view.op != Op::slice) return std::nullopt;
  const auto& [starts, steps] = view.as<attr::Slice>();
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (starts[axis] == 0 && steps[axis] == 1 && view.shape[axis] == view.operands[0]->shape[axis]) continue;
    if (axes[axis].size() != 1) return std::nullopt;
    const Dim stride = std::exchange(axes[axis], {})[0].stride;
    offset = offset + starts[axis] * stride;
    append_merging(axes[axis], {view.shape[axis], stride * steps[axis]});
  }
  return axes;
}

}  // namespace

std::optional<Layout> through_views(const Layout& base, std::span<const Value> views) {
  const auto is_empty = [](Value view) { return std::ranges::count(view->shape, 0) > 0; };
  if (std::ranges::any_of(views, is_empty)) return std::nullopt;
  std::optional<Axes> axes = Axes(base.rank());
  for (size_t axis = 0; axis < base.rank(); ++axis)
    append_merging((*axes)[axis], {base.shape[axis], base.strides[axis]});
  Layout result{views.back()->shape, {}, base.offset};
  for (const Value view : views)
    if (axes = viewed(*axes, *view, result.offset); !axes) return std::nullopt;
  for (const Axis& axis : *axes) {
    if (axis.size() > 1) return std::nullopt;
    result.strides.push_back(axis.empty() ? 0 : axis[0].stride);
  }
  return result;
}

}  // namespace tegula::graph
