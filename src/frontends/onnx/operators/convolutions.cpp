#include <algorithm>

#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/formulas.hpp"
#include "frontends/onnx/operators/interpolation.hpp"
#include "frontends/onnx/operators/windows.hpp"
#include "graph/ops/im2col.hpp"
#include "graph/ops/windows.hpp"

namespace tegula::onnx::operators {
namespace {

// The weights, with the sizes that 'kernel_shape' states for them.
Tensor checked_weights(const Node& node, Tensor x, Tensor weights) {
  expect(weights.rank() == spatial_extents(x).size() + 2, "the weights {} and the input {} must have one rank",
         graph::dims_text(weights.shape()), graph::dims_text(x.shape()));
  const Dims sizes = spatial_extents(weights);
  expect(std::ranges::count(sizes, 0) == 0, "the window {} is empty", graph::dims_text(sizes));
  if (!node.has("kernel_shape")) return weights;
  Dims declared = graph::to_dims(node.attribute<Integers>("kernel_shape"));
  expect(declared.size() == sizes.size() && (declared == sizes || !graph::constants(sizes)),
         "'kernel_shape' is {}, but the weights' is {}", graph::dims_text(declared), graph::dims_text(sizes));
  declared.insert(declared.begin(), {weights.extent(0), weights.extent(1)});
  return shaped(weights, declared, "the weights");
}

int64_t groups_of(const Node& node, std::string_view name) {
  const int64_t groups = node.integer(name, 1);
  expect(groups > 0, "'{}' must be positive, not {}", name, groups);
  return groups;
}

Tensor with_bias(Tensor y, std::optional<Tensor> bias) {
  return bias ? y + bias->reshape({y.extent(1)}).with_rank(y.rank() - 1) : y;
}

std::vector<WindowAxis> transposed_windows(const Node& node, const Dims& image, const Dims& sizes) {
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
    const Dim whole = (image[index] - 1) * axis.stride + axis.span() + extra[index];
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

Tensor convolved(Node& node, Tensor x, Tensor weights) {
  weights = checked_weights(node, x, weights);
  const Windows windows = windows_over(node, spatial_extents(x), spatial_extents(weights));
  return convolve(x, weights, groups_of(node, "group"), windows.axes);
}

Results Conv(Node& node) { return with_bias(convolved(node, node.input(0), node.input(1)), node.optional_input(2)); }

Results ConvTranspose(Node& node) {
  const Tensor x = node.input(0), weights = checked_weights(node, x, node.input(1));
  const std::vector<WindowAxis> window = transposed_windows(node, spatial_extents(x), spatial_extents(weights));
  return with_bias(convolve_transposed(x, weights, groups_of(node, "group"), window), node.optional_input(2));
}

// The taps are sampled, and become the channels of a pointwise convolution.
Results DeformConv(Node& node) {
  const Tensor input = node.input(0), x = input.widened(), weights = checked_weights(node, x, node.input(1)).widened();
  const Dims image = spatial_extents(x);
  const std::vector<WindowAxis> window = windows_over(node, image, spatial_extents(weights)).axes;
  if (window.size() != 2) fail(ErrorKind::unsupported, "DeformConv over {} axes", window.size());
  const Dim& images = x.extent(0);
  const Dim sets = groups_of(node, "offset_group"), channels = floor_div(x.extent(1), sets);
  const Dim taps = window[0].size * window[1].size, height = window[0].extent, width = window[1].extent;
  const Dims points = {images * sets, window[0].size, window[1].size, height, width};
  const Tensor offsets = shaped(node.input(2).widened(), {images, sets * taps * 2, height, width}, "the offsets")
                             .reshape({images * sets, taps, 2, height, width});
  std::vector<Taps> along;
  for (const int64_t axis : {0, 1}) {
    Dims shape(points.size(), 1);
    shape[1 + axis] = window[axis].size;
    shape[3 + axis] = window[axis].extent;
    const Tensor usual = tap_positions(node.iota(window[axis].size), window[axis]).reshape(shape).cast(x.dtype());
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
  const Tensor x = node.input(0), weights = checked_weights(node, x, node.input(1));
  expect(x.rank() == 3, "the input must have rank 3, not {}", x.rank());
  const Dim &channels = weights.extent(0), &size = weights.extent(2);
  const Dims remembered = {x.extent(0), x.extent(1), size - 1};
  const Tensor past =
      shaped(node.optional_input(3).value_or(x.number(0).broadcast(remembered)), remembered, "the state");
  const Tensor all = concatenate({past, x}, 2);
  const std::vector<WindowAxis> window = {{.size = size, .extent = x.extent(2)}};
  const std::optional<int64_t> groups = channels.constant();
  Tensor y =
      with_bias(groups ? convolve(all, weights, *groups, window) : convolve_by_im2col(all, weights, channels, window),
                node.optional_input(2));
  if (node.choice("activation", {"none", "silu", "swish"}) != "none")
    y = (y.widened() * sigmoid(y.widened())).cast(x.dtype());
  return graph::Values{y.value(), all.slice(2, x.extent(2), size - 1).value()};
}

}  // namespace tegula::onnx::operators
