#include "graph/ops/im2col.hpp"

namespace tegula::graph::ops {
namespace {

// Each tap that is in work takes a copy of the image, so a large window is done in batches of at most so many.
constexpr int64_t most_taps_at_once = 32;

Tensor index(Tensor like, const Dim& value) { return like.with(like.builder().known({value}, {})); }
Tensor iota(Tensor like, const Dim& count) { return like.with(like.builder().iota(count)); }

Dims extents_of(const std::vector<WindowAxis>& window) {
  Dims extents;
  for (const WindowAxis& axis : window) extents.push_back(axis.extent);
  return extents;
}

// Each group's share of the weights' first axis.
Dim in_a_group(Tensor weights, const Dim& groups) {
  const Dim count = floor_div(weights.extent(0), groups);
  weights.builder().require(equal(count * groups, weights.extent(0)), "weights that divide among the groups");
  return count;
}

// Gives `add` the sum so far, a batch's weights, [first axis, second axis, taps], and the numbers of those taps.
Tensor sum_over_taps(Tensor zeros, Tensor weights, const std::function<Tensor(Tensor, Tensor, Tensor)>& add) {
  const Dim taps = product(std::span(weights.shape()).subspan(2));
  const Dim batches = ceil_div(taps, most_taps_at_once), size = ceil_div(taps, maximum(batches, 1));
  const Tensor batched = weights.widened()
                             .regrouped(2, weights.rank() - 2, {taps})
                             .pad(2, 0, batches * size - taps)
                             .regrouped(2, 1, {batches, size});
  return iterate(
             batches, {zeros},
             [&](Tensor batch, const Tensors& sum) {
               return Tensors{add(sum[0], batched.gather(batch, 2), batch * index(batch, size) + iota(batch, size))};
             })
      .front();
}

}  // namespace

Dim tap_count(const std::vector<WindowAxis>& window) {
  Dim count = 1;
  for (const WindowAxis& axis : window) count = count * axis.size;
  return count;
}

Tensor tap_positions(Tensor taps, const WindowAxis& axis) {
  return taps.with_rank(2) * index(taps, axis.dilation) +
         (iota(taps, axis.extent) * index(taps, axis.stride) - index(taps, axis.pad));
}

Tensor tap_offsets(Tensor taps, const Dims& image, const std::vector<WindowAxis>& window) {
  const Dim& count = taps.extent(0);
  Tensor offsets = (taps >= index(taps, tap_count(window))).cast(i64).with_rank(2);
  Dim size = 1;  // of the image's axes so far
  for (size_t axis = 0; axis < window.size(); ++axis) {
    const Tensor later_taps = index(taps, tap_count({window.begin() + axis + 1, window.end()}));
    const Tensor own = taps / later_taps % index(taps, window[axis].size);
    const Tensor position = tap_positions(own, window[axis]).regrouped(1, 0, {1});
    const Tensor earlier = offsets.with_rank(3), extent = index(taps, image[axis]);
    const Tensor inside = (earlier < index(taps, size)) & (position >= 0) & (position < extent);
    size = size * image[axis];
    offsets = select(inside, earlier * extent + position, index(taps, size))
                  .reshape({count, offsets.extent(1) * window[axis].extent});
  }
  return offsets;
}

Tensor convolve_by_im2col(Tensor x, Tensor weights, const Dim& groups, const std::vector<WindowAxis>& window) {
  const Dims image(x.shape().begin() + 2, x.shape().end()), result = extents_of(window);
  const Dim &images = x.extent(0), &depth = weights.extent(1);
  const Dim outputs = in_a_group(weights, groups), windows = product(result);
  x.builder().require(equal(x.extent(1), groups * depth), "equal numbers of input channels");
  // One more element stands for the padding.
  const Tensor planes = x.widened().reshape({images, groups * depth, product(image)}).pad(2, 0, 1);
  const auto add = [&](Tensor sum, Tensor own, Tensor taps) {
    const Dim rows = depth * taps.extent(0);
    const Tensor columns = planes.gather(tap_offsets(taps, image, window), 2).reshape({images, groups, rows, windows});
    return sum + matmul(own.reshape({groups, outputs, rows}), columns);
  };
  const Tensor sums = sum_over_taps(planes.number(0).broadcast({images, groups, outputs, windows}), weights, add);
  return sums.regrouped(3, 1, result).regrouped(1, 2, {weights.extent(0)}).cast(x.dtype());
}

// The input's pixels are the windows of an ordinary convolution over the result.
Tensor convolve_transposed_by_col2im(Tensor x, Tensor weights, const Dim& groups, std::vector<WindowAxis> window) {
  const Dims result = extents_of(window);
  for (size_t axis = 0; axis < window.size(); ++axis) window[axis].extent = x.shape()[2 + axis];
  const Dim &images = x.extent(0), &outputs = weights.extent(1);
  const Dim depth = in_a_group(weights, groups), pixels = product(extents_of(window)), size = product(result);
  x.builder().require(equal(x.extent(1), weights.extent(0)), "equal numbers of input channels");
  const Tensor planes = x.widened().reshape({images, groups, depth, pixels});
  const auto add = [&](Tensor sum, Tensor own, Tensor taps) {
    const Dim& count = taps.extent(0);
    const Tensor columns = matmul(own.reshape({groups, depth, outputs * count}).moved(1, 2), planes);
    return sum.scatter(tap_offsets(taps, result, window), columns.reshape({images, groups * outputs, count, pixels}), 2,
                       Reduction::sum);
  };
  // One more element takes what falls on the padding.
  const Tensor sums = sum_over_taps(planes.number(0).broadcast({images, groups * outputs, size + 1}), weights, add);
  return sums.slice(2, 0, size).regrouped(2, 1, result).cast(x.dtype());
}

}  // namespace tegula::graph::ops
