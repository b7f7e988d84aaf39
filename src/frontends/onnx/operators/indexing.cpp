// Operators that pick some of a tensor's elements.

#include <algorithm>
#include <numeric>
#include <utility>

#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/formulas.hpp"

namespace tegula::onnx::operators {
namespace {

using graph::ops::clamped_bound;
using graph::ops::unreachable;

Tensor slice_between(Tensor x, int64_t axis, const Dim& start, const Dim& end, int64_t step) {
  expect(step != 0, "a step is 0");
  const Dim& extent = x.extent(axis);
  const Dim first = clamped_bound(start, extent, 0, step > 0 ? extent : extent - 1);
  const Dim distance =
      step > 0 ? clamped_bound(end, extent, 0, extent) - first : first - clamped_bound(end, extent, -1, extent - 1);
  if (step >= unreachable || step <= -unreachable) return x.slice(axis, first, less(0, distance));
  return x.slice(axis, first, ceil_div(maximum(distance, 0), Dim(std::abs(step))), step);
}

}  // namespace

Tensor indices_of(Node& node, size_t index) {
  const Tensor indices = node.input(index);
  expect(is_signed(indices.dtype()), "input {} must be signed integers, not {}", index, indices.dtype());
  return indices.cast(i64);
}

std::vector<Tensor> listed_points(Node& node, Tensor data, Tensor indices, size_t batch_axes) {
  const int64_t depth = node.fixed(indices.extent(-1), "number of coordinates");
  expect(depth > 0 && batch_axes + static_cast<size_t>(depth) <= data.rank(),
         "{} batch axes and {} coordinates do not fit data of rank {}", batch_axes, depth, data.rank());
  const Dims points(indices.shape().begin(), indices.shape().end() - 1);
  std::vector<Tensor> coordinates = own_positions(node.graph, points, batch_axes);
  for (int64_t axis = 0; axis < depth; ++axis) coordinates.push_back(indices.slice(-1, axis, 1).reshape(points));
  return coordinates;
}

Results Slice(Node& node) {
  Tensor x = node.input(0);
  const Dims starts = node.dims(1, "starts", Reading::bounds), ends = node.dims(2, "ends", Reading::bounds);
  Integers leading = x.axes_from(0);
  leading.resize(std::min(starts.size(), x.rank()));
  const Integers axes = node.optional_integers(3, "axes").value_or(leading);
  const Integers steps = node.optional_integers(4, "steps").value_or(Integers(starts.size(), 1));
  expect(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
         "it has {} starts, {} ends, {} axes and {} steps", starts.size(), ends.size(), axes.size(), steps.size());
  node.distinct_axes(axes, x.rank());
  for (size_t index = 0; index < axes.size(); ++index)
    x = slice_between(x, axes[index], starts[index], ends[index], steps[index]);
  return x;
}

Results Split(Node& node) {
  const Tensor x = node.input(0);
  const int64_t axis = node.integer("axis", 0), count = static_cast<int64_t>(node.output_count());
  expect(count > 0 && node.integer("num_outputs", count) == count, "'num_outputs' is not its number of outputs");
  const Dim& extent = x.extent(axis);
  Dims sizes = node.optional_dims(1, "split").value_or(Dims());
  if (sizes.empty()) {
    sizes.assign(node.output_count(), ceil_div(extent, count));
    if (node.opset >= 18) sizes.back() = extent - sizes.front() * (count - 1);
  }
  expect(std::ssize(sizes) == count, "it has {} sizes for {} outputs", sizes.size(), count);
  const std::string need = fmt::format("the sizes {} to make up the extent {}", graph::dims_text(sizes), extent.text());
  for (const Dim& size : sizes) node.graph.require(less(-1, size), need);
  node.graph.require(equal(std::accumulate(sizes.begin(), sizes.end(), Dim()), extent), need);
  graph::Values parts;
  Dim start = 0;
  for (const Dim& size : sizes) parts.push_back(x.slice(axis, std::exchange(start, start + size), size).value());
  return parts;
}

Results Pad(Node& node) {
  Tensor x = node.input(0);
  const Dims pads = node.dims(1, "pads", Reading::offsets);
  const Tensor fill = node.optional_input(2) ? node.scalar_input(2) : x.number(node.real("value", 0));
  const Integers axes = node.optional_integers(3, "axes").value_or(x.axes_from(0));
  expect(pads.size() == 2 * axes.size(), "{} pads do not fit {} axes", pads.size(), axes.size());
  node.distinct_axes(axes, x.rank());
  const std::string_view mode = node.choice("mode", {"constant", "edge", "reflect", "wrap"});
  Dims before(x.rank()), after(x.rank());
  for (size_t index = 0; index < axes.size(); ++index) {
    before[x.axis(axes[index])] = pads[index];
    after[x.axis(axes[index])] = pads[axes.size() + index];
  }
  if (mode == "constant") return node.graph.pad(x.value(), before, after, fill.value());
  for (const int64_t axis : axes) x = pad_with_copies(x, axis, before[x.axis(axis)], after[x.axis(axis)], mode);
  return x;
}

Results Gather(Node& node) { return node.input(0).gather(node.input(1), node.integer("axis", 0)); }

Results GatherElements(Node& node) {
  const Tensor data = node.input(0);
  return gather_points(data, points_along(data, indices_of(node, 1), node.integer("axis", 0)));
}

Results GatherND(Node& node) {
  const Tensor data = node.input(0), indices = indices_of(node, 1);
  return gather_points(data, listed_points(node, data, indices, indices.axis(node.integer("batch_dims", 0))));
}

Results CenterCropPad(Node& node) {
  Tensor x = node.input(0);
  const Dims shape = node.dims(1, "shape");
  const Integers axes = node.attribute("axes", x.axes_from(0));
  expect(shape.size() == axes.size(), "{} extents do not fit {} axes", shape.size(), axes.size());
  node.distinct_axes(axes, x.rank());
  for (size_t index = 0; const int64_t axis : axes) {
    const Dim& wanted = shape[index++];
    const Dim added = maximum(wanted - x.extent(axis), 0);
    x = x.pad(axis, floor_div(added, 2), ceil_div(added, 2));
    x = x.slice(axis, floor_div(x.extent(axis) - wanted, 2), wanted);
  }
  return x;
}

Results ReverseSequence(Node& node) {
  const Tensor x = node.input(0);
  const int64_t time = node.integer("time_axis", 0), batch = node.integer("batch_axis", 1);
  expect(std::min(time, batch) == 0 && std::max(time, batch) == 1, "'time_axis' and 'batch_axis' must be 0 and 1");
  const Tensor lengths = shaped(indices_of(node, 1), {x.extent(batch)}, "'sequence_lens'").with_rank(2 - batch);
  std::vector<Tensor> coordinates = own_positions(node.graph, {x.extent(0), x.extent(1)}, 2);
  const Tensor step = coordinates[time], faulty = node.index(x.extent(time));
  coordinates[time] = select(step < lengths, lengths - 1 - step, select(lengths < 0, faulty, step));
  return gather_points(x, coordinates);
}

Results Trilu(Node& node) {
  const Tensor x = node.input(0), diagonal = node.optional_input(1) ? node.scalar_input(1) : node.index(0);
  return triangle(x, diagonal, node.flag("upper", true));
}

}  // namespace tegula::onnx::operators
