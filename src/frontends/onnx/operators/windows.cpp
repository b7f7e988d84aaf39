// Where windows lie, and the pools and their inverses.

#include "frontends/onnx/operators/windows.hpp"

#include <algorithm>
#include <utility>

#include "base/shape.hpp"
#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/formulas.hpp"
#include "graph/ops/im2col.hpp"
#include "graph/ops/windows.hpp"

namespace tegula::onnx::operators {
namespace {

Integers kernel_shape(const Node& node, Tensor x) {
  expect(node.has("kernel_shape"), "the attribute 'kernel_shape' is missing");
  return list_of(node, "kernel_shape", spatial_extents(x).size(), 1);
}

Windows pool_windows(const Node& node, Tensor x) {
  return windows_over(node, spatial_extents(x), graph::to_dims(kernel_shape(node, x)));
}

Tensor all_tap_offsets(const Node& node, const Dims& image, const std::vector<WindowAxis>& axes) {
  return tap_offsets(node.iota(graph::ops::tap_count(axes)), image, axes);
}

// The offset in `x` of each window's first maximum.
Tensor offsets_of_maxima(const Node& node, Tensor x, Tensor maxima, const std::vector<WindowAxis>& axes) {
  const Dims image = spatial_extents(x);
  const Dim planes = x.extent(0) * x.extent(1);
  const Tensor taps = all_tap_offsets(node, image, axes), size = node.index(graph::product(image));
  const Tensor values = x.reshape({planes, graph::product(image)}).gather(minimum(taps, size - 1), 1);
  const Tensor is_greatest = equal(values, maxima.reshape({planes, 1, taps.extent(1)})) | differs(values, values);
  Tensor offsets = select(is_greatest, taps, size).reduce(Reduction::min, {1}, false);
  if (node.flag("storage_order")) {
    Tensor rest = std::exchange(offsets, node.index(0));
    for (auto extent = image.rbegin(); extent != image.rend(); ++extent) {
      offsets = offsets * node.index(*extent) + rest % node.index(*extent);
      rest = rest / node.index(*extent);
    }
  }
  return (offsets + node.iota(planes).with_rank(2) * size).reshape(maxima.shape());
}

// Each takes a pass over the result.
constexpr int64_t most_shifted_planes = 32;

// Col2Im of `x`, [images, channels, taps, windows], with strides of 1. Each tap is then a whole plane, moved. A pool
// whose window is a single pixel moves it, and puts zeros where it has left.
Tensor sum_of_shifted(Tensor x, const Dims& image, const std::vector<WindowAxis>& window) {
  Dims plane;
  Integers sizes, tap(window.size());
  for (const WindowAxis& axis : window) {
    plane.push_back(axis.extent);
    sizes.push_back(axis.fixed_size());
  }
  std::optional<Tensor> sum;
  int64_t index = 0;
  do {
    std::vector<WindowAxis> shift;
    for (size_t axis = 0; axis < window.size(); ++axis)
      shift.push_back({.pad = tap[axis] * window[axis].dilation - window[axis].pad, .extent = image[axis]});
    const Tensor own = x.slice(2, index++, 1).regrouped(2, 2, plane);
    const Tensor moved = x.with(x.builder().pool(Reduction::sum, own.value(), shift));
    sum = sum ? *sum + moved : moved;
  } while (next_index(tap, sizes));
  return *sum;
}

// The p-norms of whatever `sum` adds up.
template <class Sum>
Tensor norms(Node& node, Sum sum) {
  const Tensor x = node.input(0);
  const auto order = static_cast<double>(node.integer("p", 2));
  expect(order > 0, "'p' must be positive, not {}", order);
  return elementwise(Opcode::pow, {sum(elementwise(Opcode::pow, {abs(x.widened()), order})), 1 / order})
      .cast(x.dtype());
}

}  // namespace

Integers list_of(const Node& node, std::string_view name, size_t count, int64_t least) {
  Integers values = node.attribute(name, Integers(count, least));
  expect(values.size() == count && std::ranges::all_of(values, [&](int64_t value) { return value >= least; }),
         "'{}' must be {} integers of at least {}, not {}", name, count, least, shape_text(values));
  return values;
}

Dims spatial_extents(Tensor x) {
  expect(x.rank() >= 3, "the input needs a batch axis, channels and a spatial axis, but has rank {}", x.rank());
  return {x.shape().begin() + 2, x.shape().end()};
}

Windows windows_over(const Node& node, const Dims& image, const Dims& sizes) {
  const size_t rank = sizes.size();
  const Integers strides = list_of(node, "strides", rank, 1), dilations = list_of(node, "dilations", rank, 1);
  const Integers pads = list_of(node, "pads", 2 * rank, 0);
  const std::string_view padding = node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  expect(padding == "NOTSET" || pads == Integers(2 * rank), "'pads' cannot be given with auto_pad = {}", padding);
  Windows windows;
  for (size_t index = 0; index < rank; ++index) {
    WindowAxis axis{.size = sizes[index], .stride = strides[index], .dilation = dilations[index], .pad = pads[index]};
    node.graph.require(less(0, axis.size),
                       fmt::format("a window that is not empty, unlike {}", graph::dims_text(sizes)));
    const Dim& extent = image[index];
    Dim padded = extent + axis.pad + pads[rank + index];
    if (padding.starts_with("SAME")) {
      axis.extent = ceil_div(extent, axis.stride);
      padded = maximum((axis.extent - 1) * axis.stride + axis.span(), extent);
      axis.pad = padding == "SAME_UPPER" ? floor_div(padded - extent, 2) : ceil_div(padded - extent, 2);
    } else if (padding == "NOTSET" && node.flag("ceil_mode")) {
      // The last window may hang over the padding, but must start before it.
      axis.extent = minimum(ceil_div(padded - axis.span(), axis.stride) + 1, ceil_div(extent + axis.pad, axis.stride));
    } else {
      axis.extent = floor_div(padded - axis.span(), axis.stride) + 1;
    }
    node.graph.require(less(0, axis.extent), fmt::format("a window of {} to fit the padded extent {} of axis {}",
                                                         axis.span().text(), padded.text(), index + 2));
    windows.axes.push_back(axis);
    windows.padded.push_back(padded);
  }
  return windows;
}

Results MaxPool(Node& node) {
  const Tensor x = node.input(0);
  const std::vector<WindowAxis> axes = pool_windows(node, x).axes;
  const Tensor maxima = x.with(node.graph.pool(Reduction::max, x.value(), axes));
  if (node.output_count() == 1) return maxima;
  return graph::Values{maxima.value(), offsets_of_maxima(node, x, maxima, axes).value()};
}

Results AveragePool(Node& node) {
  const Tensor x = node.input(0);
  expect(is_float(x.dtype()), "the input must be floating, not {}", x.dtype());
  const auto [axes, padded] = pool_windows(node, x);
  return average_pool(x, axes, node.flag("count_include_pad") ? std::optional(padded) : std::nullopt);
}

Results LpPool(Node& node) {
  return norms(
      node, [&](Tensor x) { return x.with(node.graph.pool(Reduction::sum, x.value(), pool_windows(node, x).axes)); });
}

Results GlobalLpPool(Node& node) {
  return norms(node, [](Tensor x) { return x.reduce(Reduction::sum, x.axes_from(2)); });
}

// The indices count within the result. Unless `output_shape` gives that a shape, it has the one that the window
// implies.
Results MaxUnpool(Node& node) {
  const Tensor x = node.input(0), indices = shaped(indices_of(node, 1), x.shape(), "the indices");
  const Integers sizes = kernel_shape(node, x);
  const size_t rank = sizes.size();
  const Integers strides = list_of(node, "strides", rank, 1), pads = list_of(node, "pads", 2 * rank, 0);
  Dims implied = x.shape();
  for (size_t axis = 0; axis < rank; ++axis)
    implied[2 + axis] = (implied[2 + axis] - 1) * strides[axis] + sizes[axis] - pads[axis] - pads[rank + axis];
  const Dims shape = node.optional_dims(2, "output_shape").value_or(implied);
  expect(shape.size() == x.rank(), "'output_shape' must be {} integers, not {}", x.rank(), shape.size());
  return x.number(0).broadcast({graph::product(shape)}).scatter(indices, x, 0).reshape(shape);
}

Results Col2Im(Node& node) {
  const Dims image = node.dims(1, "image_shape");
  const Dims sizes = node.dims(2, "block_shape");
  expect(!sizes.empty() && sizes.size() == image.size(), "the blocks {} do not fit the image {}",
         graph::dims_text(sizes), graph::dims_text(image));
  const std::vector<WindowAxis> window = windows_over(node, image, sizes).axes;
  const Tensor input = node.input(0), offsets = all_tap_offsets(node, image, window);
  const Dim& images = input.extent(0);
  const Dim channels = floor_div(input.extent(1), offsets.extent(0)), size = graph::product(image);
  const Tensor x = shaped(input.widened(), {images, channels * offsets.extent(0), offsets.extent(1)}, "the input");
  const bool has_unit_strides = std::ranges::all_of(window, [](const WindowAxis& axis) { return axis.stride == 1; });
  if (has_unit_strides && is_float(x.dtype()) &&
      offsets.extent(0).constant().value_or(most_shifted_planes + 1) <= most_shifted_planes)
    return sum_of_shifted(x.regrouped(1, 1, {channels, offsets.extent(0)}), image, window).cast(input.dtype());
  // One more element takes what falls on the padding.
  const Tensor sums = x.number(0).broadcast({images, channels, size + 1}).scatter(offsets, x, 2, Reduction::sum);
  return sums.slice(2, 0, size).regrouped(2, 1, image).cast(input.dtype());
}

}  // namespace tegula::onnx::operators
