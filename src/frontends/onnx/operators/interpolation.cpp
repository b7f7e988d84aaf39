// Interpolation, and the operators that read an image at given points.

#include "frontends/onnx/operators/interpolation.hpp"

#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/formulas.hpp"
#include "frontends/onnx/operators/windows.hpp"
#include "kernels/pool/roi_align.hpp"

namespace tegula::onnx::operators {
namespace {

// Up to this many taps are added as they are gathered, and more are stored and then summed.
constexpr int64_t unrolled_taps = 4;
// Keeps the arithmetic on indices from overflowing.
constexpr double farthest = 1LL << 60;

Tensor to_index(Tensor whole) { return clamp(whole, -farthest, farthest).cast(i64); }

// Mirrors about the middles of the end elements, or else about their outer edges.
Taps reflected(const Node& node, const Taps& taps, const Dim& extent, bool about_middles) {
  const Tensor period = node.index(2 * (about_middles ? extent - 1 : extent));
  const Tensor phase = (about_middles ? abs(taps.indices) : maximum(taps.indices, ~taps.indices)) % period;
  return {minimum(phase, period - phase - (about_middles ? 0 : 1)), taps.weights};
}

}  // namespace

Filter cubic_filter(double slope) {
  return [slope](Tensor x) {
    const Tensor near = ((slope + 2) * x * x - x - 1) * (x - 1), far = slope * (x - 1) * (x - 2) * (x - 2);
    return select(x >= 2, 0, select(x <= 1, near, far));
  };
}

Taps taps_around(const Node& node, Tensor positions, const Filter& filter, const Dim& reach) {
  const Tensor steps = (node.iota(2 * reach) - node.index(reach - 1)).with_rank(positions.rank() + 1);
  const Tensor before = floor(positions);
  return {to_index(before) + steps, filter(abs(steps.cast(positions.dtype()) - (positions - before)))};
}

Taps repeat_edges(const Node& node, const Taps& taps, const Dim& extent) {
  return {clamp(taps.indices, 0, node.index(extent - 1)), taps.weights};
}

Taps zero_outside(const Node& node, const Taps& taps, const Dim& extent) {
  const Tensor inside = repeat_edges(node, taps, extent).indices;
  return {inside, select(equal(inside, taps.indices), taps.weights, 0)};
}

Tensor interpolate(const Taps& taps, int64_t axis, const std::function<Tensor(Tensor)>& pick) {
  const auto weighted = [&](Tensor indices, Tensor weights) {
    const Tensor values = pick(indices), factors = weights.with_rank(values.rank() - axis);
    // What has no weight counts for nothing, even if it is infinite.
    return select(equal(factors, 0), 0, values * factors);
  };
  const int64_t count = taps.indices.extent(0).constant().value_or(unrolled_taps + 1);
  if (count > unrolled_taps) return weighted(taps.indices, taps.weights).reduce(Reduction::sum, {axis}, false);
  const auto term = [&](int64_t tap) {
    const auto own = [&](Tensor all) { return all.slice(0, tap, 1).regrouped(0, 1, {}); };
    return weighted(own(taps.indices), own(taps.weights));
  };
  Tensor sum = term(0);
  for (int64_t tap = 1; tap < count; ++tap) sum = sum + term(tap);
  return sum;
}

Tensor sample(const Node& node, Tensor x, const std::vector<Taps>& along) {
  const Dims image = spatial_extents(x);
  const size_t rank = along[0].indices.rank();
  Taps all = {node.iota(x.extent(0)).with_rank(rank - 1).regrouped(0, 0, {1}), x.number(1).with_rank(rank)};
  for (size_t axis = 0; axis < along.size(); ++axis) {
    const auto apart = [](Tensor earlier) { return earlier.regrouped(1, 0, {1}); };
    const auto joined = [](Tensor pairs) { return pairs.regrouped(0, 2, {pairs.extent(0) * pairs.extent(1)}); };
    all = {joined(apart(all.indices) * node.index(image[axis]) + along[axis].indices),
           joined(apart(all.weights) * along[axis].weights)};
  }
  const Tensor pixels = x.moved(1, -1).reshape({x.extent(0) * graph::product(image), x.extent(1)});
  return interpolate(all, 0, [&](Tensor indices) { return pixels.gather(indices, 0); }).moved(-1, 1);
}

Results GridSample(Node& node) {
  const Tensor input = node.input(0), grid = node.input(1);
  if (!is_float(input.dtype())) fail(ErrorKind::unsupported, "GridSample of {}", input.dtype());
  const Tensor x = input.widened();
  const Dims image = spatial_extents(x);
  expect(grid.rank() == x.rank(), "the grid has rank {}, but the input {}", grid.rank(), x.rank());
  node.graph.unify(grid.extent(0), x.extent(0), "numbers of images");
  node.graph.unify(grid.extent(-1), std::ssize(image), "numbers of coordinates");
  const std::string_view mode = node.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = node.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool aligns_corners = node.flag("align_corners");
  std::vector<Taps> along;
  for (const Dim& extent : image) {
    // The grid has the last axis first.
    const Tensor given = grid.slice(-1, std::ssize(image) - 1 - std::ssize(along), 1).regrouped(-1, 1, {});
    const Tensor shifted = given.cast(x.dtype()) + 1, length = number_of(node, extent, x.dtype());
    const Tensor position = aligns_corners ? shifted / 2 * (length - 1) : (shifted * length - 1) / 2;
    const Tensor nearest = to_index(round(position)).regrouped(0, 0, {1});
    const Taps taps = mode == "nearest"         ? Taps{nearest, x.number(1).broadcast(nearest.shape())}
                      : mode.ends_with("cubic") ? taps_around(node, position, cubic_filter(-0.75), 2)
                                                : taps_around(node, position, linear_filter, 1);
    if (padding == "reflection") along.push_back(reflected(node, taps, extent, aligns_corners));
    else along.push_back((padding == "border" ? repeat_edges : zero_outside)(node, taps, extent));
  }
  return sample(node, x, along).cast(input.dtype());
}

Results AffineGrid(Node& node) {
  const Dims size = node.dims(1, "size");
  expect(size.size() == 4 || size.size() == 5, "'size' must be 4 or 5 integers, not {}", size.size());
  const int64_t rank = std::ssize(size) - 2;
  // In f32, coordinates near the centre would lose most of their digits.
  const Tensor theta = shaped(node.input(0), {size[0], rank, rank + 1}, "'theta'").cast(f64);
  const auto column = [&](int64_t index) {
    return theta.slice(2, index, 1).moved(2, 1).regrouped(1, 1, Dims(rank, 1));
  };
  Tensor grid = column(rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Tensor length = number_of(node, size[2 + axis], f64), twice = node.iota(size[2 + axis]).cast(f64) * 2;
    const Tensor share = node.flag("align_corners") ? twice / maximum(length - 1, 1) : (twice + 1) / length;
    grid = grid + column(rank - 1 - axis) * (share - 1).with_rank(rank + 1 - axis);
  }
  return grid.cast(node.input(0).dtype());
}

Results RoiAlign(Node& node) {
  const Tensor input = node.input(0), x = input.widened(), images = indices_of(node, 2);
  expect(x.rank() == 4 && is_float(x.dtype()), "the input must be floating and have rank 4");
  const Dim& count = images.extent(0);
  const Dim height = node.integer("output_height", 1), width = node.integer("output_width", 1);
  const bool is_centred = node.opset >= 16 && node.choice("coordinate_transformation_mode",
                                                          {"half_pixel", "output_half_pixel"}) == "half_pixel";
  // Each has the column before the row.
  const Tensor corners =
      shaped(node.input(1), {count, 4}, "the regions").cast(x.dtype()) * node.real("spatial_scale", 1) -
      (is_centred ? 0.5 : 0);
  const Tensor starts = corners.slice(1, 0, 2), sizes = corners.slice(1, 2, 2) - starts;
  const Tensor bins =
      (is_centred ? sizes : maximum(sizes, 1)) / node.wrap(node.graph.known({width, height}, {2})).cast(x.dtype());
  const int64_t ratio = node.integer("sampling_ratio", 0);
  const Tensor samples = ratio > 0 ? node.index(ratio).broadcast(bins.shape()) : ceil(bins).cast(i64);
  const bool takes_maximum = node.choice("mode", {"avg", "max"}) == "max";
  const Tensor pooled =
      anchor(kernels::RoiAlign{takes_maximum}, {x.moved(1, -1), images.reshape({count}), starts, bins, samples},
             x.dtype(), {count, height, width, x.extent(1)});
  return pooled.moved(-1, 1).cast(input.dtype());
}

}  // namespace tegula::onnx::operators
