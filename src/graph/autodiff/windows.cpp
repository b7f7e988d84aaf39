// The gradients of convolutions and pools, whose anchors have their channels last.

#include "graph/ops/windows.hpp"
#include "base/shape.hpp"
#include "graph/autodiff/rules.hpp"

namespace tegula::graph::autodiff {
namespace {

// A pool's gradient has an op for each tap.
constexpr int64_t most_taps = 1024;

std::vector<WindowAxis> window_axes(const Node& node, const kernels::Convolution& moves) {
  const Dims& pads = node.as<attr::Anchor>().pads;
  std::vector<WindowAxis> window;
  for (const size_t axis : {0, 1})
    window.push_back({moves.window[axis], moves.stride[axis], moves.dilation[axis], pads[axis], node.shape[1 + axis]});
  return window;
}

Tensor of_image(const Link& link, const kernels::Convolution& convolution) {
  const auto [height, width] = convolution.window;
  const int64_t groups = convolution.groups;
  const Tensor& weights = link.operands[1];
  const Tensor apart = convolution.depthwise() ? weights.moved(-1, 0).reshape({groups, height, width, 1, 1})
                                               : weights.regrouped(1, 1, {height, width, convolution.inputs / groups});
  std::vector<WindowAxis> window = window_axes(link.node, convolution);
  for (const int64_t axis : {0, 1}) window[axis].extent = link.operands[0].extent(1 + axis);
  return transposed_convolution(link.gradient.moved(-1, 1), apart.transpose({0, 3, 4, 1, 2}), groups, window);
}

// The number of each window's first maximum among its taps, or of its last NaN.
Tensor winning_taps(const Link& link, const std::vector<WindowAxis>& window) {
  Tensor padded = link.operands[0];
  Tensor inside =
      padded.with(padded.builder().scalar(1, boolean)).broadcast({1, padded.extent(1), padded.extent(2), 1});
  for (const int64_t axis : {1, 2}) {
    const WindowAxis& along = window[axis - 1];
    const Dim after = (along.extent - 1) * along.stride + along.span() - along.pad - padded.extent(axis);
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
        reach(tegula::ceil_div(axis.span().evaluate({}), axis.stride)) {}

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
  const auto& [family, pads] = link.node.as<attr::Anchor>();
  const auto& convolution = std::get<kernels::Convolution>(family);
  if (operand == 0) return of_image(link, convolution);
  const Tensor &x = link.operands[0], &weights = link.operands[1];
  return x.with(x.builder().composite(Op::weight_gradient, attr::WeightGradient{convolution, pads},
                                      {x.value(), link.gradient.value()}, weights.dtype(), weights.shape()));
}

Tensor through_pool(const Link& link) {
  const Tensor& x = link.operands[0];
  const auto& pool = std::get<kernels::Pool>(link.node.as<attr::Anchor>().family);
  const std::vector<WindowAxis> window = window_axes(link.node, pool.window);
  const bool is_sum = pool.reduction == Reduction::sum;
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

}  // namespace tegula::graph::autodiff
