// Operators whose results have as many elements as the data decides.

#include <algorithm>
#include <cmath>

#include "frontends/onnx/operators.hpp"
#include "kernels/index/selection.hpp"
#include "kernels/index/tournament.hpp"

namespace tegula::onnx::operators {
namespace {

Tensor flat(Tensor x) { return x.reshape({graph::product(x.shape())}); }

// The row-major positions of the elements that are not 0. They are counted first, so that the list takes no more memory
// than it needs.
Tensor positions_of(Node& node, Tensor x) {
  x = flat(node.kept(x, "flags"));
  const Dim count = node.count(x.cast(boolean).cast(i64).reduce(Reduction::sum, {0}), "count");
  return anchor(kernels::Compaction{}, {x.blank(i64, {count}), x}, i64, {count});
}

// For each axis, a row of the positions' coordinates.
Tensor coordinates_of(const Node& node, Tensor positions, const Dims& shape) {
  const auto column = [&](Dims values) {
    return node.wrap(node.graph.known(std::move(values), {std::ssize(shape), 1}));
  };
  Dims strides;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    strides.push_back(graph::product(std::span(shape).subspan(axis + 1)));
  return positions / column(strides) % column(shape);
}

}  // namespace

Results NonZero(Node& node) {
  const Tensor x = node.input(0);
  return coordinates_of(node, positions_of(node, x), x.shape());
}

// A condition that is shorter than the axis drops the rest, and what is longer is ignored.
Results Compress(Node& node) {
  const Tensor x = node.has("axis") ? node.input(0) : flat(node.input(0)), condition = node.input(1);
  expect(condition.dtype() == boolean && condition.rank() == 1, "the condition must be a list of booleans, not {} {}",
         condition.dtype(), graph::dims_text(condition.shape()));
  const int64_t axis = node.integer("axis", 0);
  return x.gather(positions_of(node, condition.slice(0, 0, minimum(condition.extent(0), x.extent(axis)))), axis);
}

Results Unique(Node& node) {
  const Tensor x = node.has("axis") ? node.input(0) : flat(node.input(0));
  const int64_t axis = node.integer("axis", 0);
  const Dim& length = x.extent(axis);
  const Tensor moved = x.moved(axis, 0);
  const Dim width = graph::product(std::span(moved.shape()).subspan(1));
  const Tensor rows = (x.dtype() == boolean ? moved.cast(u8) : moved).reshape({length, width});

  // Stable sorts from the last column to the first order the rows, with the earliest of equal ones in front.
  const auto sort_by_a_column = [&](Tensor step, const Tensors& so_far) -> Tensors {
    const Tensor column = rows.gather(node.index(width - 1) - step, 1);
    return {so_far[0].gather(column.gather(so_far[0], 0).sorted(0, length).second, 0)};
  };
  const Tensor order = node.kept(iterate(width, {node.iota(length)}, sort_by_a_column)[0], "order");
  const Tensor place = node.iota(length), before = order.gather(maximum(place - 1, 0), 0);
  const Tensor changes = differs(rows.gather(order, 0), rows.gather(before, 0));
  const Tensor is_first = equal(place, 0) | (changes.cast(i32).reduce(Reduction::sum, {1}, false) > 0);

  const Tensor starts = positions_of(node, is_first);
  const Dim& count = starts.extent(0);
  const Tensor ends = concatenate({starts, node.index(length).reshape({1})}, 0).slice(0, 1, count);
  Tensor firsts = order.gather(starts, 0), counts = ends - starts;
  Tensor groups = node.wrap(node.graph.scan(is_first.cast(i64).value(), 0)) - 1;
  if (!node.flag("sorted", true)) {
    const auto [in_turn, turns] = firsts.sorted(0, count);
    groups = node.iota(count).scatter(turns, node.iota(count), 0).gather(groups, 0);
    counts = counts.gather(turns, 0);
    firsts = in_turn;
  }
  return graph::Values{x.gather(firsts, axis).value(), firsts.value(), place.scatter(order, groups, 0).value(),
                       counts.value()};
}

Results NonMaxSuppression(Node& node) {
  const Tensor boxes = node.input(0), scores = node.input(1);
  expect(boxes.dtype() == f32 && scores.dtype() == f32 && boxes.rank() == 3 && scores.rank() == 3,
         "the boxes and the scores must be f32, and of rank 3");
  const Dim images = node.graph.unify(boxes.extent(0), scores.extent(0), "numbers of images");
  const Dim length = node.graph.unify(boxes.extent(1), scores.extent(2), "numbers of boxes");
  node.graph.unify(boxes.extent(2), 4, "numbers of coordinates");
  const Tensor most = node.optional_input(2) ? node.scalar_input(2).cast(i64) : node.index(0);
  const Tensor overlap = node.optional_input(3) ? node.scalar_input(3).cast(f32) : scores.number(0);
  const Tensor threshold = node.optional_input(4) ? node.scalar_input(4).cast(f32) : scores.number(std::nan(""));

  const std::optional<Dims> known_most = graph::Builder::dims_of(most.value());
  const Dims shape = {images, scores.extent(1), known_most ? minimum(maximum(known_most->front(), 0), length) : length};
  const Dims nodes = {images, shape[1], kernels::Tournament::nodes_for(length)};
  const std::vector<Tensor> operands = {boxes.blank(i64, shape),
                                        boxes,
                                        scores,
                                        flat(most),
                                        flat(overlap),
                                        flat(threshold),
                                        boxes.blank(i32, nodes),
                                        boxes.blank(i32, nodes),
                                        boxes.blank(f32, {images, shape[1], 5, shape[2]})};
  const Tensor chosen =
      node.kept(anchor(kernels::Suppression{node.flag("center_point_box")}, operands, i64, shape), "boxes");
  const Tensor positions = positions_of(node, chosen >= 0);
  const Tensor image_and_class = coordinates_of(node, positions, shape).slice(0, 0, 2).transpose({1, 0});
  return concatenate({image_and_class, flat(chosen).gather(positions, 0).with_rank(2)}, 1);
}

}  // namespace tegula::onnx::operators
