// The kernels take their images channels-last, so each is wrapped in transposes. Views cost nothing, and a value's
// memory follows the order in which it is made, so a CNN stays channels-last throughout.

#include "graph/ops/windows.hpp"

#include "base/shape.hpp"
#include "graph/ops/im2col.hpp"
#include "kernels/conv/weight_gradient.hpp"
#include "kernels/summation.hpp"

namespace tegula::graph::ops {
namespace {

// A transposed convolution's results along an axis fall into `stride` phases, each an ordinary convolution with its own
// taps. The phases that have equally many taps become further channels of one convolution, so no zero is multiplied.
struct Phases {
  Tensor x;
  int64_t groups;

  // The first `left` axes of the window are still to be made ordinary.
  Tensor split(Tensor weights, std::vector<WindowAxis> window, size_t left) const {
    const Dim outputs = weights.extent(1);
    if (left == 0) return convolve(x, weights.regrouped(0, 2, {groups * outputs}), groups, window).moved(1, -1);
    const auto axis = static_cast<int64_t>(left), taps_axis = axis + 2;
    WindowAxis given = window[left - 1];
    const int64_t stride = given.stride;
    if (stride > 1 && given.dilation > 1) {
      const Dim span = given.span();
      weights = weights.regrouped(taps_axis, 1, {given.size, 1}).pad(taps_axis + 1, 0, given.dilation - 1);
      weights = weights.regrouped(taps_axis, 2, {given.size * given.dilation}).slice(taps_axis, 0, span);
      given.size = span;
      given.dilation = 1;
    }
    const Dim first = floor_div(given.pad, stride), count = ceil_div(given.pad + given.extent, stride) - first;
    const int64_t size = given.fixed_size(), fewer = size / stride, longer_phases = size % stride;
    const int64_t most = tegula::ceil_div(size, stride);
    // The taps of a single phase can be read in place.
    const auto taps_of = [&](int64_t start, int64_t phases, int64_t taps) {
      if (phases == 1) return weights.slice(taps_axis, start, taps, stride).regrouped(taps_axis, 1, {taps, 1});
      const Tensor padded = weights.pad(taps_axis, 0, most * stride - size).regrouped(taps_axis, 1, {most, stride});
      return padded.slice(taps_axis + 1, start, phases).slice(taps_axis, 0, taps);
    };

    std::vector<Tensor> parts;  // [images, spatial..., groups, phases, a group's outputs]
    const auto add_phases = [&](int64_t start, int64_t phases, int64_t taps) {
      const Tensor own = taps_of(start, phases, taps).reversed(taps_axis);
      window[left - 1] = {.size = taps, .dilation = given.dilation, .extent = count};
      window[left - 1].pad = window[left - 1].span() - 1 - first;
      const Tensor y = split(own.moved(taps_axis + 1, 1).regrouped(1, 2, {phases * outputs}), window, left - 1);
      parts.push_back(y.regrouped(-1, 1, {groups, phases, outputs}));
    };
    if (longer_phases > 0) add_phases(0, longer_phases, fewer + 1);
    if (fewer > 0) add_phases(longer_phases, stride - longer_phases, fewer);
    const Tensor phases = concatenate(parts, -2).pad(-2, 0, fewer > 0 ? 0 : stride - longer_phases);
    const Tensor whole = phases.moved(-2, axis + 1).regrouped(axis, 2, {count * stride});
    return whole.regrouped(-2, 2, {groups * outputs}).slice(axis, given.pad - first * stride, given.extent);
  }
};

// An image with its channels last, and a window over it. One spatial axis is lifted to two.
struct ChannelsLast {
  ChannelsLast(const Node& node, const attr::Window& stated, Tensor x)
      : image((x.rank() == 3 ? x.regrouped(2, 0, {1}) : x).transpose({0, 2, 3, 1})),
        axes(axes_of(stated, std::span(node.shape).subspan(2))) {
    if (axes.size() == 1) axes.insert(axes.begin(), WindowAxis{.extent = 1});
  }

  kernels::Convolution window() const {
    return {.window = {axes[0].fixed_size(), axes[1].fixed_size()},
            .stride = {axes[0].stride, axes[1].stride},
            .dilation = {axes[0].dilation, axes[1].dilation}};
  }

  bool is_pointwise() const {
    const auto keeps = [](const WindowAxis& axis, const Dim& extent) {
      return axis.size == 1 && axis.stride == 1 && axis.pad == 0 && axis.extent == extent;
    };
    return keeps(axes[0], image.extent(1)) && keeps(axes[1], image.extent(2));
  }

  // The anchor, with its result as the node has it.
  Tensor run(const Node& node, const kernels::Family& family, Values operands) const {
    const Dims shape = {image.extent(0), axes[0].extent, axes[1].extent, node.shape[1]};
    return restored(node,
                    image.builder().anchor(family, std::move(operands), node.dtype, shape, {axes[0].pad, axes[1].pad}));
  }

  Tensor restored(const Node& node, Value result) const {
    return image.with(result).transpose({0, 3, 1, 2}).reshape(node.shape);
  }

  Tensor image;
  std::vector<WindowAxis> axes;
};

// How many elements each window takes from an image of these extents.
Tensor window_sizes(Tensor like, const Dims& extents, const std::vector<WindowAxis>& axes) {
  Dims image = {1, 1};
  double whole = 1;
  bool all_are_whole = true;
  for (size_t index = 0; index < axes.size(); ++index) {
    const WindowAxis& axis = axes[index];
    const Dim reach = (axis.extent - 1) * axis.stride + axis.span();
    all_are_whole &= axis.pad == 0 && less(extents[index], reach) == 0;
    whole *= static_cast<double>(axis.fixed_size());
    image.push_back(extents[index]);
  }
  if (all_are_whole) return like.number(whole);
  return like.with(like.builder().pool(Reduction::sum, like.number(1).broadcast(image).value(), axes));
}

}  // namespace

// Over more than two axes, it is a sum of convolutions over one axis less, whose images are the planes.
Tensor convolve(Tensor x, Tensor weights, int64_t groups, const std::vector<WindowAxis>& window) {
  if (!constants(weights.shape())) return convolve_by_im2col(x, weights, groups, window);
  if (window.size() <= 2) return x.with(x.builder().convolution(x.value(), weights.value(), groups, window));
  const WindowAxis& depth = window.front();
  const Dim& images = x.extent(0);
  const Dim reach = (depth.extent - 1) * depth.stride + depth.span();
  const Tensor last = x.widened().moved(1, -1).pad(1, depth.pad, maximum(reach - depth.pad - x.extent(2), 0));
  std::optional<Tensor> sum;
  for (int64_t tap = 0; tap < depth.fixed_size(); ++tap) {
    const Tensor planes = last.slice(1, tap * depth.dilation, depth.extent, depth.stride);
    const Tensor part =
        convolve(planes.regrouped(0, 2, {images * depth.extent}).moved(-1, 1),
                 weights.widened().slice(2, tap, 1).regrouped(2, 1, {}), groups, {window.begin() + 1, window.end()});
    sum = sum ? *sum + part : part;
  }
  return sum->regrouped(0, 1, {images, depth.extent}).moved(1, 2).cast(x.dtype());
}

Tensor transposed_convolution(Tensor x, Tensor weights, int64_t groups, const std::vector<WindowAxis>& window) {
  return Phases{x, groups}.split(weights, window, window.size());
}

Tensor convolve_transposed(Tensor x, Tensor weights, int64_t groups, const std::vector<WindowAxis>& window) {
  if (!constants(weights.shape())) return convolve_transposed_by_col2im(x, weights, groups, window);
  const Tensor grouped = weights.regrouped(0, 1, {groups, floor_div(weights.extent(0), groups)}).moved(2, 1);
  return transposed_convolution(x, grouped, groups, window).moved(-1, 1);
}

Tensor average_pool(Tensor x, std::vector<WindowAxis> window, const std::optional<Dims>& padded) {
  const Tensor wide = x.widened(), sums = x.with(x.builder().pool(Reduction::sum, wide.value(), window));
  if (padded)
    for (WindowAxis& axis : window) axis.pad = 0;
  const Dims counted = padded.value_or(Dims(x.shape().begin() + 2, x.shape().end()));
  return (sums / window_sizes(wide, counted, window)).cast(x.dtype());
}

Tensor decompose_conv_nchw(const Node& node, Tensor x, Tensor weights) {
  const auto& [stated, groups] = node.as<attr::ConvNchw>();
  const ChannelsLast last(node, stated, x);
  const int64_t outputs = weights.extent(0).evaluate({});
  int64_t depth = weights.extent(1).evaluate({});
  if (groups == 1 && last.is_pointwise()) {
    const Tensor matrix = weights.reshape({outputs, depth}).moved(0, 1);
    return last.restored(node, x.builder().matmul(last.image.value(), matrix.value(), node.dtype));
  }
  kernels::Convolution convolution = last.window();
  std::tie(convolution.groups, convolution.inputs, convolution.outputs) = std::tuple(groups, groups * depth, outputs);
  const auto [height, width] = convolution.window;
  const bool is_depthwise = convolution.depthwise();
  Tensor image = last.image;
  weights = weights.reshape({groups, outputs / groups, depth, height * width});
  if (const int64_t missing = round_up(depth, rows_in_word(x.dtype())) - depth; missing > 0 && !is_depthwise) {
    // Each tap's weights then start on a word of their packed form.
    convolution.inputs = groups * (depth + missing);
    image = image.regrouped(3, 1, {groups, depth}).pad(4, 0, missing).regrouped(3, 2, {convolution.inputs});
    weights = weights.pad(2, 0, missing);
    depth += missing;
  }
  weights = is_depthwise ? weights.transpose({3, 0, 1, 2}).reshape({height, width, outputs})
                         : weights.transpose({0, 3, 2, 1}).reshape({groups, height * width * depth, outputs / groups});
  return last.run(node, convolution, {image.value(), weights.value()});
}

Tensor decompose_pool_nchw(const Node& node, Tensor x) {
  const auto& [stated, reduction] = node.as<attr::PoolNchw>();
  const ChannelsLast last(node, stated, x);
  return last.run(node, kernels::Pool{last.window(), reduction}, {last.image.value()});
}

// There are few weights, so tasks also divide the pixels, into parts whose sums are added afterwards.
Tensor decompose_weight_gradient(const Node& node, Tensor x, Tensor gradient, bool is_on_gpu) {
  const auto& [convolution, pads] = node.as<attr::WeightGradient>();
  kernels::WeightGradient plan =
      kernels::WeightGradient::of(convolution, gradient.extent(1).constant(), gradient.extent(2).constant());
  if (const std::optional<Shape> fixed = constants(gradient.shape()); fixed && is_on_gpu)
    plan = plan.across_images(*fixed);
  const Dim pixels = product(std::span(gradient.shape()).first(3));
  const Dim for_tasks = minimum(floor_div(pixels, kernels::WeightGradient::pixels_in_part) + 1,
                                is_on_gpu ? plan.most_parts_on_gpu() : plan.most_parts());
  Dims shape = node.shape;
  shape.insert(shape.begin(), maximum(for_tasks, ceil_div(pixels, kernels::longest_window_sum)));
  const DType type = accumulator_for(x.dtype());
  return anchor(plan, {x.blank(type, shape), x, gradient}, type, shape, pads)
      .reduce(Reduction::sum, {0})
      .cast(node.dtype)
      .reshape(node.shape);
}

}  // namespace tegula::graph::ops
