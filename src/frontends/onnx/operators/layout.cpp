// Operators that keep all the elements, and arrange or repeat them.

#include <algorithm>

#include "frontends/onnx/operators.hpp"
#include "graph/ops/indexing.hpp"

namespace tegula::onnx::operators {
namespace {

// The operands of the operators that move square blocks between channels and pixels.
struct Blocks {
  explicit Blocks(Node& node) : x(node.input(0)), side(node.attribute<int64_t>("blocksize")) {
    expect(x.rank() == 4, "the input must have rank 4, not {}", x.rank());
    node.graph.require(less(0, side), "a positive 'blocksize'");
  }

  Tensor x;
  Dim side;
};

// Any number that the host has read may turn out to be a 0 or a -1.
Dims resolved_by_formulas(Node& node, Tensor x, const Dims& given, bool zero_copies) {
  Dims shape;
  Dim inferred = 0;
  for (const Dim& number : given) {
    const bool may_copy = zero_copies && shape.size() < x.rank();
    const Dim is_zero = equal(number, 0), copied = may_copy ? is_zero * x.shape()[shape.size()] : 0;
    node.graph.require(minimum(less(-2, number), zero_copies && !may_copy ? 1 - is_zero : 1), "a valid shape");
    inferred = inferred + equal(number, -1);
    // A maximum is one factor, where the sum in it would be multiplied out.
    shape.push_back(maximum(maximum(number, -number), copied));
  }
  const Dim others = graph::product(shape);
  node.graph.require(less(inferred, 1 + less(0, others)), "a shape with at most one -1, and no 0 beside it");
  const Dim rest = floor_div(graph::product(x.shape()), maximum(others, 1));
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = select(equal(given[axis], -1), rest, shape[axis]);
  return shape;
}

}  // namespace

Results Reshape(Node& node) {
  const Tensor x = node.input(0);
  Dims shape = node.dims(1, "shape", Reading::offsets);
  check_rank(shape.size());
  const bool zero_copies = !node.flag("allowzero");
  if (!graph::constants(shape) && !graph::Builder::dims_of(node.input(1).value()))
    return x.reshape(node.as_symbols([&] { return resolved_by_formulas(node, x, shape, zero_copies); }, "extents"));
  const std::string wanted = graph::dims_text(shape);
  Dim* inferred = nullptr;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Dim& extent = shape[axis];
    if (extent == -1 && !inferred) {
      inferred = &(extent = 1);
    } else if (zero_copies && axis < x.rank()) {
      if (extent == 0) extent = x.shape()[axis];
      // One that varies must not turn into a 0 or a -1 that means something else.
      node.graph.require(maximum(less(0, extent), equal(extent, x.shape()[axis])), "a valid shape, not " + wanted);
    } else {
      node.graph.require(less(zero_copies ? 0 : -1, extent), "a valid shape, not " + wanted);
    }
  }
  if (inferred) {
    const Dim others = graph::product(shape);
    expect(others != 0, "the -1 in {} could stand for any extent", wanted);
    *inferred = floor_div(graph::product(x.shape()), others);
  }
  return x.reshape(std::move(shape));
}

Results Flatten(Node& node) {
  const Tensor x = node.input(0);
  const int64_t axis = node.integer("axis", 1);
  const std::span extents(x.shape());
  const size_t split = axis == std::ssize(extents) ? x.rank() : x.axis(axis);
  return x.reshape({graph::product(extents.first(split)), graph::product(extents.subspan(split))});
}

Results Squeeze(Node& node) {
  const Tensor x = node.input(0);
  Integers axes = node.optional_axes(1, "axes", x.rank()).value_or(Integers());
  if (axes.empty()) {
    Dims are_ones;
    for (const Dim& extent : x.shape()) are_ones.push_back(equal(extent, 1));
    axes = node.choose_those(are_ones, "axes that go");
  }
  const std::set<size_t> named = node.distinct_axes(axes, x.rank());
  Dims shape;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    const Dim& extent = x.shape()[axis];
    if (!named.contains(axis)) shape.push_back(extent);
    else node.graph.require(equal(extent, 1), fmt::format("axis {} to have extent 1, not {}", axis, extent.text()));
  }
  return x.reshape(std::move(shape));
}

Results Unsqueeze(Node& node) {
  const Tensor x = node.input(0);
  const size_t rank = x.rank() + node.dims(1, "axes", Reading::offsets).size();
  Dims shape = x.shape();
  for (const size_t axis : node.distinct_axes(node.axes(1, "axes", rank), rank)) shape.insert(shape.begin() + axis, 1);
  return x.reshape(std::move(shape));
}

Results Transpose(Node& node) {
  const Tensor x = node.input(0);
  Integers reversed = x.axes_from(0);
  std::ranges::reverse(reversed);
  return x.transpose(node.attribute("perm", reversed));
}

Results Expand(Node& node) {
  const Tensor x = node.input(0);
  return x.broadcast(node.graph.broadcast_shapes(x.shape(), node.dims(1, "shape")));
}

Results Tile(Node& node) {
  const Tensor x = node.input(0);
  const Dims repeats = node.dims(1, "repeats");
  expect(repeats.size() == x.rank(), "{} repeats do not fit an input of rank {}", repeats.size(), x.rank());
  return tiled(x, repeats);
}

Results Concat(Node& node) {
  graph::Values parts;
  for (const Tensor& part : node.inputs()) parts.push_back(part.value());
  return node.graph.concatenate(std::move(parts), node.attribute<int64_t>("axis"));
}

Results DepthToSpace(Node& node) {
  const auto [x, side] = Blocks(node);
  const Dim images = x.extent(0), channels = floor_div(x.extent(1), side * side);
  const Dim height = x.extent(2), width = x.extent(3);
  const Tensor moved = node.choice("mode", {"DCR", "CRD"}) == "DCR"
                           ? x.reshape({images, side, side, channels, height, width}).transpose({0, 3, 4, 1, 5, 2})
                           : x.reshape({images, channels, side, side, height, width}).transpose({0, 1, 4, 2, 5, 3});
  return moved.reshape({images, channels, height * side, width * side});
}

Results SpaceToDepth(Node& node) {
  const auto [x, side] = Blocks(node);
  const Dim images = x.extent(0), channels = x.extent(1);
  const Dim height = floor_div(x.extent(2), side), width = floor_div(x.extent(3), side);
  const Tensor moved = x.reshape({images, channels, height, side, width, side}).transpose({0, 3, 5, 1, 2, 4});
  return moved.reshape({images, channels * side * side, height, width});
}

}  // namespace tegula::onnx::operators
