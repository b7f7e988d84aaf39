// The gradients of convolutions and pools, whose anchors have their channels last.

#include "graph/ops/windows.hpp"
#include "base/shape.hpp"
#include "graph/autodiff/autodiff.hpp"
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
      numbers.emplace_back(offset % axis.dilation == 0 && offset / axis.dilation < axis.fixed_size()
                               ? offset / axis.dilation
                               : -2 * most_taps);
    return numbers;
  }
  bool meets(int64_t back) const { return taps(back) != Dims(axis.stride, -2 * most_taps); }

  WindowAxis axis;
  Dim first, count;
  int64_t reach;
};

// Each window's gradient goes to its winning tap, or to all if there are none. `image` is the result's shape.
Tensor spread(Tensor of_windows, std::optional<Tensor> winning_taps, const std::vector<WindowAxis>& window,
              const Dims& image) {
  const bool is_sum = !winning_taps;
  const Blocks down(window[0], image[1]), across(window[1], image[2]);
  if ((is_sum ? down.reach * across.reach : window[0].fixed_size() * window[1].fixed_size()) > most_taps)
    fail(ErrorKind::unsupported, "the gradient of a pool of more than {} taps", most_taps);

  const auto bordered = [&](Tensor windows) {
    for (const auto& [axis, blocks] : {std::pair(1, down), {2, across}})
      windows = windows.pad(axis, blocks.reach - 1 - blocks.first, blocks.first + blocks.count - blocks.axis.extent);
    return windows;
  };
  const Tensor gradient = bordered(of_windows);
  const Tensor winners = is_sum ? gradient : bordered(*winning_taps);
  const Dims shape = {image[0], down.count, window[0].stride, across.count, window[1].stride, image[3]};
  const auto numbers = [&](const Dims& taps, size_t rank) {
    return of_windows.with(of_windows.builder().known(taps, {std::ssize(taps)}, i32)).with_rank(rank);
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
      const Tensor tap = select((row < 0) | (column < 0), -2, row * double(window[1].fixed_size()) + column);
      const Tensor part =
          select(is_sum ? tap >= 0 : equal(shifted(winners), tap.cast(winners.dtype())), shifted(gradient), 0)
              .widened();
      sum = sum ? *sum + part : part;
    }
  return sum.value()
      .cast(of_windows.dtype())
      .broadcast(shape)
      .reshape({shape[0], shape[1] * shape[2], shape[3] * shape[4], shape[5]})
      .slice(1, window[0].pad - down.first * window[0].stride, image[1])
      .slice(2, window[1].pad - across.first * window[1].stride, image[2]);
}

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
  std::optional<Tensor> winners;
  if (pool.reduction != Reduction::sum)
    winners = x.with(x.builder().pool(Reduction::argmax, x.moved(-1, 1).value(), window)).moved(1, -1);
  return spread(link.gradient, winners, window, x.shape()).cast(x.dtype());
}

Value unpooled(Builder& builder, Value gradient, Value winners, const std::vector<WindowAxis>& window,
               const Dims& shape) {
  const auto channels_last = [&](Value image) { return Tensor(builder, image).moved(1, -1); };
  return spread(channels_last(gradient), channels_last(winners), window, {shape[0], shape[2], shape[3], shape[1]})
      .moved(-1, 1)
      .value();
}

}  // namespace tegula::graph::autodiff
