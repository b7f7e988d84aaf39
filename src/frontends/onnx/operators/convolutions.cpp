#include <algorithm>

#include "base/shape.hpp"
#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/formulas.hpp"
#include "frontends/onnx/operators/interpolation.hpp"
#include "frontends/onnx/operators/windows.hpp"

namespace tegula::onnx::operators {
namespace {

// The kernels need to know the weights' shape.
Tensor fixed_weights(Node& node, Tensor weights) {
  Dims shape;
  for (const Dim& extent : weights.shape())
    shape.emplace_back(node.fixed(extent, fmt::format("extent {} of the weights", shape.size())));
  return shaped(weights, shape, "the weights");
}

Integers window_of(const Node& node, Tensor x, Tensor weights) {
  expect(weights.rank() == spatial_extents(x).size() + 2, "the weights {} and the input {} must have one rank",
         graph::dims_text(weights.shape()), graph::dims_text(x.shape()));
  Integers sizes = graph::evaluate(spatial_extents(weights), {});
  expect(std::ranges::min(sizes) > 0, "the window {} is empty", shape_text(sizes));
  const Integers declared = node.attribute("kernel_shape", sizes);
  expect(declared == sizes, "'kernel_shape' is {}, but the weights' is {}", shape_text(declared), shape_text(sizes));
  return sizes;
}

int64_t groups_of(const Node& node, std::string_view name) {
  const int64_t groups = node.integer(name, 1);
  expect(groups > 0, "'{}' must be positive, not {}", name, groups);
  return groups;
}

Tensor with_bias(Tensor y, std::optional<Tensor> bias) {
  return bias ? y + bias->reshape({y.extent(1)}).with_rank(y.rank() - 1) : y;
}

// Over more than two axes, it is a sum of convolutions over one axis less, whose images are the planes.
Tensor convolve(Tensor x, Tensor weights, int64_t groups, const std::vector<WindowAxis>& window) {
  if (window.size() <= 2) return x.with(x.builder().convolution(x.value(), weights.value(), groups, window));
  const WindowAxis& depth = window.front();
  const Dim& images = x.extent(0);
  const Dim reach = (depth.extent - 1) * depth.stride + span_of(depth);
  const Tensor last = x.widened().moved(1, -1).pad(1, depth.pad, maximum(reach - depth.pad - x.extent(2), 0));
  std::optional<Tensor> sum;
  for (int64_t tap = 0; tap < depth.size; ++tap) {
    const Tensor planes = last.slice(1, tap * depth.dilation, depth.extent, depth.stride);
    const Tensor part =
        convolve(planes.regrouped(0, 2, {images * depth.extent}).moved(-1, 1),
                 weights.widened().slice(2, tap, 1).regrouped(2, 1, {}), groups, {window.begin() + 1, window.end()});
    sum = sum ? *sum + part : part;
  }
  return sum->regrouped(0, 1, {images, depth.extent}).moved(1, 2).cast(x.dtype());
}

// A transposed convolution's results along an axis fall into `stride` phases, each an ordinary convolution with its own
// taps. The phases that have equally many taps become further channels of one convolution, so no zero is multiplied.
struct Spreading {
  Tensor x;
  int64_t groups;

  // The first `left` axes of the window are still to be made ordinary.
  Tensor spread(Tensor weights, std::vector<WindowAxis> window, size_t left) const {
    const Dim outputs = weights.extent(1);
    if (left == 0) return convolve(x, weights.regrouped(0, 2, {groups * outputs}), groups, window).moved(1, -1);
    const auto axis = static_cast<int64_t>(left), taps_axis = axis + 2;
    WindowAxis given = window[left - 1];
    const int64_t stride = given.stride;
    if (stride > 1 && given.dilation > 1) {
      const Dim span = span_of(given);
      weights = weights.regrouped(taps_axis, 1, {given.size, 1}).pad(taps_axis + 1, 0, given.dilation - 1);
      weights = weights.regrouped(taps_axis, 2, {Dim(given.size) * given.dilation}).slice(taps_axis, 0, span);
      given.size = span.evaluate({});
      given.dilation = 1;
    }
    const Dim first = floor_div(given.pad, stride), count = ceil_div(given.pad + given.extent, stride) - first;
    const int64_t fewer = given.size / stride, longer_phases = given.size % stride;
    const int64_t most = tegula::ceil_div(given.size, stride);
    const Tensor by_phase =
        weights.pad(taps_axis, 0, most * stride - given.size).regrouped(taps_axis, 1, {most, stride});

    std::vector<Tensor> parts;  // [images, spatial..., groups, phases, a group's outputs]
    const auto add_phases = [&](int64_t start, int64_t phases, int64_t taps) {
      const Tensor own = by_phase.slice(taps_axis + 1, start, phases).slice(taps_axis, 0, taps).reversed(taps_axis);
      window[left - 1] = {.size = taps, .dilation = given.dilation, .extent = count};
      window[left - 1].pad = span_of(window[left - 1]) - 1 - first;
      const Tensor y = spread(own.moved(taps_axis + 1, 1).regrouped(1, 2, {phases * outputs}), window, left - 1);
      parts.push_back(y.regrouped(-1, 1, {groups, phases, outputs}));
    };
    if (longer_phases > 0) add_phases(0, longer_phases, fewer + 1);
    if (fewer > 0) add_phases(longer_phases, stride - longer_phases, fewer);
    const Tensor phases = concatenate(parts, -2).pad(-2, 0, fewer > 0 ? 0 : stride - longer_phases);
    const Tensor whole = phases.moved(-2, axis + 1).regrouped(axis, 2, {count * stride});
    return whole.regrouped(-2, 2, {groups * outputs}).slice(axis, given.pad - first * stride, given.extent);
  }
};

std::vector<WindowAxis> transposed_windows(const Node& node, const Dims& image, const Integers& sizes) {
  const size_t rank = sizes.size();
  const Integers strides = list_of(node, "strides", rank, 1), dilations = list_of(node, "dilations", rank, 1);
  const Integers pads = list_of(node, "pads", 2 * rank, 0), extra = list_of(node, "output_padding", rank, 0);
  const std::string_view padding = node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  Integers stated = node.attribute("output_shape", Integers());
  if (stated.size() == rank + 2) stated.erase(stated.begin(), stated.begin() + 2);
  expect(stated.empty() || stated.size() == rank, "'output_shape' must be {} integers, not {}", rank, stated.size());
  std::vector<WindowAxis> window;
  for (size_t index = 0; index < rank; ++index) {
    WindowAxis axis{.size = sizes[index], .stride = strides[index], .dilation = dilations[index], .pad = pads[index]};
    const Dim whole = (image[index] - 1) * axis.stride + span_of(axis) + extra[index];
    axis.extent = whole - pads[index] - pads[rank + index];
    if (!stated.empty() || padding.starts_with("SAME")) {
      axis.extent = stated.empty() ? image[index] * axis.stride : stated[index];
      const Dim cropped = maximum(whole - axis.extent, 0);
      axis.pad = padding == "SAME_UPPER" ? floor_div(cropped, 2) : ceil_div(cropped, 2);
    }
    node.graph.require(less(0, axis.extent), fmt::format("something left of axis {} after cropping", index + 2));
    window.push_back(axis);
  }
  return window;
}

}  // namespace

Tensor spread(Tensor x, Tensor weights, int64_t groups, const std::vector<WindowAxis>& window) {
  return Spreading{x, groups}.spread(weights, window, window.size());
}

Tensor convolved(Node& node, Tensor x, Tensor weights) {
  weights = fixed_weights(node, weights);
  const Windows windows = windows_over(node, spatial_extents(x), window_of(node, x, weights));
  return convolve(x, weights, node.integer("group", 1), windows.axes);
}

Results Conv(Node& node) { return with_bias(convolved(node, node.input(0), node.input(1)), node.optional_input(2)); }

Results ConvTranspose(Node& node) {
  const Tensor x = node.input(0), weights = fixed_weights(node, node.input(1));
  const std::vector<WindowAxis> window = transposed_windows(node, spatial_extents(x), window_of(node, x, weights));
  const int64_t groups = groups_of(node, "group");
  const Tensor grouped = weights.regrouped(0, 1, {groups, floor_div(weights.extent(0), groups)}).moved(2, 1);
  return with_bias(spread(x, grouped, groups, window).moved(-1, 1), node.optional_input(2));
}

// The taps are sampled, and become the channels of a pointwise convolution.
Results DeformConv(Node& node) {
  const Tensor input = node.input(0), x = input.widened(), weights = fixed_weights(node, node.input(1)).widened();
  const Dims image = spatial_extents(x);
  const std::vector<WindowAxis> window = windows_over(node, image, window_of(node, x, weights)).axes;
  if (window.size() != 2) fail(ErrorKind::unsupported, "DeformConv over {} axes", window.size());
  const Dim& images = x.extent(0);
  const Dim sets = groups_of(node, "offset_group"), channels = floor_div(x.extent(1), sets);
  const Dim taps = Dim(window[0].size) * window[1].size, height = window[0].extent, width = window[1].extent;
  const Dims points = {images * sets, window[0].size, window[1].size, height, width};
  const Tensor offsets = shaped(node.input(2).widened(), {images, sets * taps * 2, height, width}, "the offsets")
                             .reshape({images * sets, taps, 2, height, width});
  std::vector<Taps> along;
  for (const int64_t axis : {0, 1}) {
    Dims shape(points.size(), 1);
    shape[1 + axis] = window[axis].size;
    shape[3 + axis] = window[axis].extent;
    const Tensor usual = tap_positions(node, window[axis]).reshape(shape).cast(x.dtype());
    const Tensor position = offsets.slice(2, axis, 1).reshape(points) + usual;
    along.push_back(zero_outside(node, taps_around(node, position, linear_filter, 1), image[axis]));
  }
  Tensor samples = sample(node, x.regrouped(0, 2, {images * sets, channels}), along);
  if (const std::optional<Tensor> mask = node.optional_input(4))
    samples =
        samples *
        shaped(*mask, {images, sets * taps, height, width}, "the mask").widened().reshape(points).regrouped(1, 0, {1});
  const Tensor y = convolve(samples.reshape({images, x.extent(1) * taps, height, width}),
                            weights.reshape({weights.extent(0), weights.extent(1) * taps, 1, 1}),
                            groups_of(node, "group"), {{.extent = height}, {.extent = width}});
  return with_bias(y.cast(input.dtype()), node.optional_input(3));
}

Results CausalConvWithState(Node& node) {
  const Tensor x = node.input(0), weights = fixed_weights(node, node.input(1));
  expect(x.rank() == 3, "the input must have rank 3, not {}", x.rank());
  const int64_t size = window_of(node, x, weights)[0];
  const Dims remembered = {x.extent(0), x.extent(1), size - 1};
  const Tensor past =
      shaped(node.optional_input(3).value_or(x.number(0).broadcast(remembered)), remembered, "the state");
  const Tensor all = concatenate({past, x}, 2);
  const int64_t channels = weights.extent(0).evaluate({});
  Tensor y =
      with_bias(convolve(all, weights, channels, {{.size = size, .extent = x.extent(2)}}), node.optional_input(2));
  if (node.choice("activation", {"none", "silu", "swish"}) != "none")
    y = (y.widened() * sigmoid(y.widened())).cast(x.dtype());
  return graph::Values{y.value(), all.slice(2, x.extent(2), size - 1).value()};
}

}  // namespace tegula::onnx::operators
