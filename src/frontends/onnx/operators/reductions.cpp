#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/formulas.hpp"
#include "kernels/reduce/scan.hpp"

namespace tegula::onnx::operators {
namespace {

// What the Reduce operators share.
struct Reducer {
  explicit Reducer(Node& node)
      : input(node.input(0)),
        x(input.widened()),
        axes(node.optional_axes(1, "axes", x.rank()).value_or(Integers())),
        keep_axes(node.flag("keepdims", true)) {
    if (axes.empty() && !node.flag("noop_with_empty_axes")) axes = x.axes_from(0);
  }

  Tensor sum(Tensor terms) const { return terms.reduce(Reduction::sum, axes, keep_axes); }
  Tensor result(Tensor y) const { return y.cast(input.dtype()); }
  Tensor plain(Reduction reduction) const { return result(x.reduce(reduction, axes, keep_axes)); }

  Tensor input;
  Tensor x;
  Integers axes;
  bool keep_axes;
};

Tensor as_float(Tensor x) { return is_float(x.dtype()) ? x : x.cast(f64); }

Tensor position_of_maximum(Node& node, Tensor x) {
  const int64_t axis = node.integer("axis", 0);
  const bool keep_axes = node.flag("keepdims", true);
  if (!node.flag("select_last_index")) return x.reduce(Reduction::argmax, {axis}, keep_axes);
  return node.index(x.extent(axis) - 1) - x.reversed(axis).reduce(Reduction::argmax, {axis}, keep_axes);
}

// `scan` gives the inclusive results along an axis.
template <class Scan>
Tensor accumulated(Node& node, double identity, Scan scan) {
  const Integers axes = node.axes(1, "axis", node.input(0).rank());
  expect(axes.size() == 1, "it needs one axis, not {}", axes.size());
  const int64_t axis = axes.front();
  const bool is_reversed = node.flag("reverse");
  Tensor x = is_reversed ? node.input(0).reversed(axis) : node.input(0);
  if (node.flag("exclusive")) x = x.pad(axis, 1, 0, identity).slice(axis, 0, x.extent(axis));
  const Tensor results = scan(x.widened(), axis).cast(x.dtype());
  return is_reversed ? results.reversed(axis) : results;
}

}  // namespace

Results ReduceMax(Node& node) { return Reducer(node).plain(Reduction::max); }
Results ReduceMin(Node& node) { return Reducer(node).plain(Reduction::min); }
Results ReduceProd(Node& node) { return Reducer(node).plain(Reduction::product); }
Results ReduceSum(Node& node) { return Reducer(node).plain(Reduction::sum); }

Results ReduceMean(Node& node) {
  const Reducer reducer(node);
  return reducer.result(reducer.x.mean(reducer.axes, reducer.keep_axes));
}

Results ReduceL1(Node& node) {
  const Reducer reducer(node);
  return reducer.result(reducer.sum(abs(reducer.x)));
}

Results ReduceL2(Node& node) {
  const Reducer reducer(node);
  const Tensor x = as_float(reducer.x);
  return reducer.result(sqrt(reducer.sum(x * x)));
}

Results ReduceSumSquare(Node& node) {
  const Reducer reducer(node);
  return reducer.result(reducer.sum(reducer.x * reducer.x));
}

Results ReduceLogSum(Node& node) {
  const Reducer reducer(node);
  return reducer.result(log(reducer.sum(as_float(reducer.x))));
}

Results ReduceLogSumExp(Node& node) {
  const Reducer reducer(node);
  const Tensor x = as_float(reducer.x), largest = x.reduce(Reduction::max, reducer.axes);
  const Tensor shift = select(abs(largest) < infinity, largest, 0);
  const Tensor shifted = log(reducer.sum(exp(x - shift)));
  return reducer.result(shifted + shift.reshape(shifted.shape()));
}

Results GlobalAveragePool(Node& node) {
  const Tensor x = node.input(0);
  return x.mean(x.axes_from(2));
}

Results GlobalMaxPool(Node& node) {
  const Tensor x = node.input(0);
  return x.reduce(Reduction::max, x.axes_from(2));
}

Results ArgMax(Node& node) { return position_of_maximum(node, node.input(0)); }
Results ArgMin(Node& node) { return position_of_maximum(node, in_reverse_order(node.input(0))); }

Results TopK(Node& node) {
  const Dim count = node.has("k") ? node.attribute<int64_t>("k") : single_dim(node, 1, "K");
  const auto [values, positions] = node.input(0).sorted(node.integer("axis", -1), count, node.flag("largest", true));
  return graph::Values{values.value(), positions.value()};
}

Results CumSum(Node& node) {
  return accumulated(node, 0, [&](Tensor x, int64_t axis) { return x.with(node.graph.scan(x.value(), axis)); });
}

Results CumProd(Node& node) {
  return accumulated(node, 1, [](Tensor x, int64_t axis) {
    expect(x.dtype() != boolean, "cannot multiply {} elements", x.dtype());
    // Vectors lie along the axes after it. If those are short, it goes first.
    constexpr double shortest_run = 16;
    const size_t given = x.axis(axis);
    const size_t place = graph::product(std::span(x.shape()).subspan(given + 1)).estimate() < shortest_run ? 0 : given;
    const Tensor moved = x.moved(axis, static_cast<int64_t>(place));
    const std::span shape(moved.shape());
    const Tensor rows =
        moved.reshape({graph::product(shape.first(place)), shape[place], graph::product(shape.subspan(place + 1))});
    const Tensor products = anchor(kernels::CumulativeProduct{}, {rows}, x.dtype(), rows.shape());
    return products.reshape(moved.shape()).moved(static_cast<int64_t>(place), axis);
  });
}

}  // namespace tegula::onnx::operators
