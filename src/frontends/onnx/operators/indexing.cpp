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

Tensor slice_between(const Node& node, Tensor x, int64_t axis, const Dim& start, const Dim& end, const Dim& step) {
  node.graph.require(1 - equal(step, 0), "steps that are not 0");
  const Dim& extent = x.extent(axis);
  // Going backwards, a slice starts at the last element at most, and may end before the first.
  const Dim is_backwards = less(step, 0), highest = extent - is_backwards;
  const Dim first = clamped_bound(start, extent, 0, highest), last = clamped_bound(end, extent, -is_backwards, highest);
  const Dim distance = select(is_backwards, first - last, last - first);
  const Dim count = ceil_div(maximum(distance, 0), maximum(maximum(step, -step), 1));
  if (!step.is_constant()) return x.gather(node.iota(count) * node.index(step) + node.index(first), axis);
  const int64_t fixed = step.evaluate({});
  return std::abs(fixed) == unreachable ? x.slice(axis, first, less(0, distance)) : x.slice(axis, first, count, fixed);
}

// Front ends write "to the end" as a number that would overflow in a formula.
Dim within_reach(const Dim& number) {
  const std::optional<int64_t> value = number.constant();
  return value ? std::clamp(*value, -unreachable, unreachable) : number;
}

// The axes that an operator's other lists give numbers for.
class ListedAxes {
 public:
  ListedAxes(Node& node, size_t index, size_t rank, const Integers& otherwise)
      : rank_(static_cast<int64_t>(rank)),
        listed_(node.optional_dims(index, "axes", Reading::offsets).value_or(graph::to_dims(otherwise))),
        axes_(node.distinct_axes(node.optional_axes(index, "axes", rank).value_or(otherwise), rank)) {}

  const std::set<size_t>& all() const { return axes_; }
  // The number that stands in this axis's place. Where data gives the axes, only a run knows which place that is.
  Dim number_for(size_t axis, std::span<const Dim> numbers) const {
    if (std::ranges::count(numbers, numbers[0]) == std::ssize(numbers)) return within_reach(numbers[0]);
    Dim number = 0;
    for (size_t place = 0; place < listed_.size(); ++place)
      number = number + names_axis(listed_[place], static_cast<int64_t>(axis), rank_) * within_reach(numbers[place]);
    return number;
  }

 private:
  int64_t rank_;
  Dims listed_;
  std::set<size_t> axes_;
};

}  // namespace

Tensor indices_of(Node& node, size_t index) {
  const Tensor indices = node.input(index);
  expect(is_signed(indices.dtype()), "input {} must be signed integers, not {}", index, indices.dtype());
  return indices.cast(i64);
}

std::vector<Tensor> listed_points(Node& node, Tensor data, Tensor indices, size_t batch_axes) {
  const int64_t depth = node.choose_up_to(indices.extent(-1), std::ssize(data.shape()), "number of coordinates");
  expect(depth > 0 && batch_axes + static_cast<size_t>(depth) <= data.rank(),
         "{} batch axes and {} coordinates do not fit data of rank {}", batch_axes, depth, data.rank());
  const Dims points(indices.shape().begin(), indices.shape().end() - 1);
  std::vector<Tensor> coordinates = own_positions(node.graph, points, batch_axes);
  for (int64_t axis = 0; axis < depth; ++axis) coordinates.push_back(indices.slice(-1, axis, 1).reshape(points));
  return coordinates;
}

Results Slice(Node& node) {
  Tensor x = node.input(0);
  const Dims starts = node.dims(1, "starts", Reading::bounds);
  expect(starts.size() <= x.rank(), "it has {} starts for an input of rank {}", starts.size(), x.rank());
  const auto one_for_each = [&](size_t count, std::string_view name) {
    expect(count == starts.size(), "it has {} starts, but {} {}", starts.size(), count, name);
  };
  const Dims ends = node.dims(2, "ends", Reading::bounds);
  one_for_each(ends.size(), "ends");
  const Dims steps = node.optional_dims(4, "steps", Reading::bounds).value_or(Dims(starts.size(), 1));
  one_for_each(steps.size(), "steps");
  Integers leading = x.axes_from(0);
  leading.resize(starts.size());
  const ListedAxes axes(node, 3, x.rank(), leading);
  one_for_each(axes.all().size(), "axes");
  for (const size_t axis : axes.all())
    x = slice_between(node, x, static_cast<int64_t>(axis), axes.number_for(axis, starts), axes.number_for(axis, ends),
                      axes.number_for(axis, steps));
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
  const ListedAxes axes(node, 3, x.rank(), x.axes_from(0));
  const size_t count = axes.all().size();
  expect(pads.size() == 2 * count, "{} pads do not fit {} axes", pads.size(), count);
  const std::string_view mode = node.choice("mode", {"constant", "edge", "reflect", "wrap"});
  Dims before(x.rank()), after(x.rank());
  for (const size_t axis : axes.all()) {
    before[axis] = axes.number_for(axis, std::span(pads).first(count));
    after[axis] = axes.number_for(axis, std::span(pads).last(count));
  }
  if (mode == "constant") return node.graph.pad(x.value(), before, after, fill.value());
  for (const size_t axis : axes.all())
    x = pad_with_copies(x, static_cast<int64_t>(axis), before[axis], after[axis], mode);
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
