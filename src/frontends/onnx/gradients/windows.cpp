// The gradients of convolutions and pools, whose core ops have their channels last.

#include "frontends/onnx/operators/windows.hpp"
#include "base/shape.hpp"
#include "frontends/onnx/gradients/gradients.hpp"
#include "kernels/conv/weight_gradient.hpp"
#include "kernels/conv/winograd_points.hpp"
#include "kernels/summation.hpp"
#include "plan/fused_op.hpp"

namespace tegula::onnx {
namespace {

using operators::span_of;
using operators::WindowAxis;

// A pool's gradient has an op for each tap.
constexpr int64_t most_taps = 1024;

std::vector<WindowAxis> axes_of(const graph::Node& node) {
  std::vector<WindowAxis> window;
  for (const size_t axis : {0, 1})
    window.push_back(
        {node.numbers[axis], node.numbers[2 + axis], node.numbers[4 + axis], node.dims[axis], node.shape[1 + axis]});
  return window;
}

Tensor of_image(const Link& link, const kernels::Convolution& convolution) {
  const auto [height, width] = convolution.window;
  const int64_t groups = convolution.groups;
  const Tensor& weights = link.operands[1];
  const Tensor apart = convolution.depthwise() ? weights.moved(-1, 0).reshape({groups, height, width, 1, 1})
                                               : weights.regrouped(1, 1, {height, width, convolution.inputs / groups});
  std::vector<WindowAxis> window = axes_of(link.node);
  for (const int64_t axis : {0, 1}) window[axis].extent = link.operands[0].extent(1 + axis);
  return operators::spread(link.gradient.moved(-1, 1), apart.transpose({0, 3, 4, 1, 2}), groups, window);
}

bool suits_winograd(const Link& link, const kernels::Convolution& convolution) {
  // Fewer would not repay the transforms of the patches, or that of the sums.
  constexpr double fewest_channels = 32, shortest_side = 6, fewest_pixels = 384;
  const Dims& shape = link.gradient.shape();
  const kernels::Convolution eligible{.inputs = convolution.inputs, .outputs = convolution.outputs, .window = {3, 3}};
  return link.gradient.builder().allows_winograd() && link.gradient.dtype() == f32 && convolution == eligible &&
         double(std::min(convolution.inputs, convolution.outputs)) >= fewest_channels &&
         std::min(shape[1].estimate(), shape[2].estimate()) >= shortest_side &&
         graph::product(std::span(shape).first(3)).estimate() >= fewest_pixels;
}

Tensor of_weights_by_winograd(const Link& link) {
  using kernels::patch_points, kernels::patch_side;
  constexpr int64_t taps = kernels::winograd_taps;
  const Tensor &x = link.operands[0], &gradient = link.gradient;
  graph::Builder& builder = x.builder();
  const Dim &inputs = x.extent(3), &outputs = gradient.extent(3);
  const Tensor pads = x.with(builder.known(link.node.dims, {2}));
  const Dims patches = {x.extent(0), ceil_div(gradient.extent(1), patch_side),
                        ceil_div(gradient.extent(2), patch_side)};
  const auto points_of = [&](const Dim& channels) {
    return Dims{patch_points, patches[0], patches[1], patches[2], channels};
  };
  const std::vector<Tensor> made = launch("patch transform", kernels::patch_transform_kernel, {x, gradient, pads},
                                          {{f32, points_of(inputs)}, {f32, points_of(outputs)}, {boolean, patches}});
  const Dims list = {graph::product(patches)};
  const Tensor sums = matmul(made[1].regrouped(1, 3, list).moved(1, 2), made[0].regrouped(1, 3, list));
  // They are made in the order in which frameworks keep them: outputs, inputs, taps.
  const Dims shape = {outputs, inputs, taps};
  const Tensor of_flagged = launch("flagged patches", kernels::flagged_patches_kernel,
                                   {x, gradient, pads, made[2].reshape(list)}, {{f32, shape}})[0];
  const Buffer filter(kernels::winograd_filter_matrix(patch_side), {patch_points, taps});
  const Tensor of_others =
      matmul(sums.regrouped(1, 2, {outputs * inputs}).moved(0, 1), x.with(builder.constant(filter))).reshape(shape);
  return (of_others + of_flagged).transpose({2, 1, 0}).reshape(link.operands[1].shape());
}

Tensor of_weights(const Link& link, const kernels::Convolution& convolution) {
  const Tensor &x = link.operands[0], &weights = link.operands[1], &gradient = link.gradient;
  const kernels::WeightGradient plan =
      kernels::plan_weight_gradient(convolution, gradient.extent(1).constant(), gradient.extent(2).constant());
  const Dim pixels = graph::product(std::span(gradient.shape()).first(3));
  Dims shape = weights.shape();
  const Dim for_tasks = minimum(floor_div(pixels, plan.pixels_in_part) + 1, plan.most_parts);
  shape.insert(shape.begin(), maximum(for_tasks, ceil_div(pixels, kernels::longest_window_sum)));
  const Tensor pads = x.with(x.builder().known(link.node.dims, {2}));
  const std::vector<Tensor> parts = launch(plan.text(), [&] { return kernels::weight_gradient_kernel(plan); },
                                           {x, gradient, pads}, {{kernels::accumulator_for(x.dtype()), shape}});
  return parts[0].reduce(Reduction::sum, {0}, false).cast(weights.dtype());
}

// The number of each window's first maximum among its taps, or of its last NaN.
Tensor winning_taps(const Link& link, const std::vector<WindowAxis>& window) {
  Tensor padded = link.operands[0];
  Tensor inside =
      padded.with(padded.builder().scalar(1, boolean)).broadcast({1, padded.extent(1), padded.extent(2), 1});
  for (const int64_t axis : {1, 2}) {
    const WindowAxis& along = window[axis - 1];
    const Dim after = (along.extent - 1) * along.stride + span_of(along) - along.pad - padded.extent(axis);
    padded = padded.pad(axis, along.pad, after);
    inside = inside.pad(axis, along.pad, after);
  }
  const auto tap_of = [&](Tensor image, int64_t tap) {
    const auto &down = window[0], &across = window[1];
    return image.slice(1, tap / across.size * down.dilation, down.extent, down.stride)
        .slice(2, tap % across.size * across.dilation, across.extent, across.stride);
  };
  const int64_t taps = window[0].size * window[1].size;
  Tensor first = padded.with(padded.builder().scalar(-1, i32)), last_nan = first;
  for (int64_t tap = 0; tap < taps; ++tap) {
    const int64_t back = taps - 1 - tap;
    first = select(tap_of(inside, back) & equal(tap_of(padded, back), link.result), double(back), first);
    last_nan = select(differs(tap_of(padded, tap), tap_of(padded, tap)), double(tap), last_nan);
  }
  return maximum(first, last_nan);
}

// Along one axis, the padded image falls into blocks of `stride` elements. Element p of block b lies at offset
// p + back * stride in the window b - back.
struct Blocks {
  Blocks(const WindowAxis& window, const Dim& extent)
      : axis(window),
        first(floor_div(axis.pad, axis.stride)),
        count(ceil_div(axis.pad + extent, axis.stride) - first),
        reach(tegula::ceil_div(span_of(axis).evaluate({}), axis.stride)) {}

  // For each element of a block, its tap in that window, or a negative number.
  Dims taps(int64_t back) const {
    Dims numbers;
    for (int64_t offset = back * axis.stride; std::ssize(numbers) < axis.stride; ++offset)
      numbers.emplace_back(offset % axis.dilation == 0 && offset / axis.dilation < axis.size ? offset / axis.dilation
                                                                                             : -2 * most_taps);
    return numbers;
  }
  bool meets(int64_t back) const { return taps(back) != Dims(axis.stride, -2 * most_taps); }

  WindowAxis axis;
  Dim first, count;
  int64_t reach;
};

}  // namespace

Tensor through_convolution(const Link& link, size_t operand) {
  const kernels::Convolution convolution = graph::window_of(&link.node);
  if (operand == 0) return of_image(link, convolution);
  return suits_winograd(link, convolution) ? of_weights_by_winograd(link) : of_weights(link, convolution);
}

Tensor through_pool(const Link& link) {
  const Tensor& x = link.operands[0];
  const std::vector<WindowAxis> window = axes_of(link.node);
  const bool is_sum = link.node.reduction == Reduction::sum;
  const Blocks down(window[0], x.extent(1)), across(window[1], x.extent(2));
  if ((is_sum ? down.reach * across.reach : window[0].size * window[1].size) > most_taps)
    fail(ErrorKind::unsupported, "the gradient of a pool of more than {} taps", most_taps);

  const auto bordered = [&](Tensor windows) {
    for (const auto& [axis, blocks] : {std::pair(1, down), {2, across}})
      windows = windows.pad(axis, blocks.reach - 1 - blocks.first, blocks.first + blocks.count - blocks.axis.extent);
    return windows;
  };
  const Tensor gradient = bordered(link.gradient.widened());
  const Tensor winners = is_sum ? gradient : bordered(winning_taps(link, window));
  const Dims shape = {x.extent(0), down.count, window[0].stride, across.count, window[1].stride, x.extent(3)};
  const auto numbers = [&](const Dims& taps, size_t rank) {
    return x.with(x.builder().known(taps, {std::ssize(taps)}, i32)).with_rank(rank);
  };
  std::optional<Tensor> sum;
  for (int64_t up = 0; up < down.reach; ++up)
    for (int64_t left = 0; left < across.reach && down.meets(up); ++left) {
      if (!across.meets(left)) continue;
      const auto shifted = [&](Tensor windows) {
        return windows.slice(1, down.reach - 1 - up, down.count)
            .slice(2, across.reach - 1 - left, across.count)
            .reshape({shape[0], shape[1], 1, shape[3], 1, shape[5]});
      };
      const Tensor row = numbers(down.taps(up), 4), column = numbers(across.taps(left), 2);
      const Tensor tap = select((row < 0) | (column < 0), -2, row * double(window[1].size) + column);
      const Tensor part = select(is_sum ? tap >= 0 : equal(shifted(winners), tap), shifted(gradient), 0);
      sum = sum ? *sum + part : part;
    }
  return sum.value()
      .cast(x.dtype())
      .broadcast(shape)
      .reshape({shape[0], shape[1] * shape[2], shape[3] * shape[4], shape[5]})
      .slice(1, window[0].pad - down.first * window[0].stride, x.extent(1))
      .slice(2, window[1].pad - across.first * window[1].stride, x.extent(2));
}

}  // namespace tegula::onnx
