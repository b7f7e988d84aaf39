// Convolution and the pools.

#include <algorithm>

#include "base/shape.hpp"
#include "onnx/operators.hpp"

namespace tegula::onnx::operators {
namespace {

using graph::WindowAxis;

struct Windows {
  std::vector<WindowAxis> axes;
  Dims padded;  // the input's spatial extents with both pads
};

Dim span_of(const WindowAxis& axis) { return (Dim(axis.size) - 1) * axis.dilation + 1; }

// `least` is also the default.
Integers list_of(const Node& node, std::string_view name, size_t count, int64_t least) {
  Integers values = node.attribute(name, Integers(count, least));
  expect(values.size() == count && std::ranges::all_of(values, [&](int64_t value) { return value >= least; }),
         "'{}' must be {} integers of at least {}, not {}", name, count, least, shape_text(values));
  return values;
}

size_t spatial_rank(Tensor x) {
  expect(x.rank() >= 3, "the input needs a batch axis, channels and a spatial axis, but has rank {}", x.rank());
  return x.rank() - 2;
}

Windows windows_over(const Node& node, Tensor x, const Integers& sizes) {
  const size_t rank = sizes.size();
  const Integers strides = list_of(node, "strides", rank, 1), dilations = list_of(node, "dilations", rank, 1);
  const Integers pads = list_of(node, "pads", 2 * rank, 0);
  const std::string_view padding = node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  expect(padding == "NOTSET" || pads == Integers(2 * rank), "'pads' cannot be given with auto_pad = {}", padding);
  Windows windows;
  for (size_t index = 0; index < rank; ++index) {
    WindowAxis axis{.size = sizes[index], .stride = strides[index], .dilation = dilations[index], .pad = pads[index]};
    const Dim& extent = x.shape()[index + 2];
    Dim padded = extent + axis.pad + pads[rank + index];
    if (padding.starts_with("SAME")) {
      axis.extent = ceil_div(extent, axis.stride);
      padded = maximum((axis.extent - 1) * axis.stride + span_of(axis), extent);
      axis.pad = padding == "SAME_UPPER" ? floor_div(padded - extent, 2) : ceil_div(padded - extent, 2);
    } else if (padding == "NOTSET" && node.flag("ceil_mode")) {
      // The last window may hang over the padding, but must start before it.
      axis.extent =
          minimum(ceil_div(padded - span_of(axis), axis.stride) + 1, ceil_div(extent + axis.pad, axis.stride));
    } else {
      axis.extent = floor_div(padded - span_of(axis), axis.stride) + 1;
    }
    node.graph.require(less(0, axis.extent), fmt::format("a window of {} to fit the padded extent {} of axis {}",
                                                         span_of(axis).text(), padded.text(), index + 2));
    windows.axes.push_back(axis);
    windows.padded.push_back(padded);
  }
  return windows;
}

Windows pool_windows(const Node& node, Tensor x) {
  expect(node.has("kernel_shape"), "the attribute 'kernel_shape' is missing");
  return windows_over(node, x, list_of(node, "kernel_shape", spatial_rank(x), 1));
}

// How many elements each window takes from an image of these extents.
Tensor window_sizes(Tensor like, const Dims& extents, const std::vector<WindowAxis>& axes) {
  Dims image = {1, 1};
  double whole = 1;
  bool all_are_whole = true;
  for (size_t index = 0; index < axes.size(); ++index) {
    const WindowAxis& axis = axes[index];
    const Dim reach = (axis.extent - 1) * axis.stride + span_of(axis);
    all_are_whole &= axis.pad == 0 && less(extents[index], reach) == 0;
    whole *= static_cast<double>(axis.size);
    image.push_back(extents[index]);
  }
  if (all_are_whole) return like.number(whole);
  return like.with(like.builder().pool(Reduction::sum, like.number(1).broadcast(image).value(), axes));
}

}  // namespace

Results Conv(Node& node) {
  const Tensor x = node.input(0), weights = node.input(1);
  expect(weights.rank() == spatial_rank(x) + 2, "the weights {} and the input {} must have one rank",
         graph::dims_text(weights.shape()), graph::dims_text(x.shape()));
  const std::optional<Integers> sizes = graph::constants(std::span(weights.shape()).subspan(2));
  if (!sizes) fail(ErrorKind::unsupported, "Conv with a window whose size varies");
  const Integers declared = node.attribute("kernel_shape", *sizes);
  expect(declared == *sizes, "'kernel_shape' is {}, but the weights' is {}", shape_text(declared), shape_text(*sizes));
  const Tensor y = x.with(
      node.graph.convolution(x.value(), weights.value(), node.integer("group", 1), windows_over(node, x, *sizes).axes));
  const std::optional<Tensor> bias = node.optional_input(2);
  return bias ? y + bias->reshape({y.extent(1)}).with_rank(y.rank() - 1) : y;
}

// `storage_order` concerns only the second output, the indices.
Results MaxPool(Node& node) {
  const Tensor x = node.input(0);
  return node.graph.pool(Reduction::max, x.value(), pool_windows(node, x).axes);
}

Results AveragePool(Node& node) {
  const Tensor input = node.input(0), x = input.widened();
  auto [axes, padded] = pool_windows(node, x);
  const Tensor sums = x.with(node.graph.pool(Reduction::sum, x.value(), axes));
  Dims counted(x.shape().begin() + 2, x.shape().end());
  if (node.flag("count_include_pad")) {
    counted = padded;
    for (WindowAxis& axis : axes) axis.pad = 0;
  }
  return (sums / window_sizes(x, counted, axes)).cast(input.dtype());
}

}  // namespace tegula::onnx::operators
