#include <algorithm>

#include "onnx/operators.hpp"

namespace tegula::onnx::operators {
namespace {

double epsilon(const Node& node) { return node.real("epsilon", 1e-5F); }

DType stash_type(const Node& node) {
  const DType type = node.has("stash_type") ? element_type(node.attribute<int64_t>("stash_type")) : f32;
  expect(is_float(type), "'stash_type' must be a floating type, not {}", type);
  return type;
}

// A tensor brought to mean 0 and variance 1 over its last axes, in f32 or wider.
struct Standardised {
  Tensor values, mean, deviation;
};

Standardised standardise(const Node& node, Tensor input, size_t first_axis) {
  const Integers axes = input.axes_from(first_axis);
  const Tensor x = input.cast(std::max({input.dtype(), stash_type(node), f32}));
  const Tensor mean = x.mean(axes), centred = x - mean;
  const Tensor deviation = sqrt((centred * centred).mean(axes) + epsilon(node));
  return {centred / deviation, mean, deviation};
}

Tensor scale_and_shift(Tensor x, Tensor scale, std::optional<Tensor> shift) {
  const auto fitted = [&](Tensor parameter) { return parameter.cast(x.dtype()).broadcast(x.shape()); };
  return shift ? x * fitted(scale) + fitted(*shift) : x * fitted(scale);
}

// With parameters that start at axis 1.
Tensor scale_and_shift_channels(Tensor x, Tensor scale, Tensor shift) {
  expect(x.rank() >= 2, "the input needs a batch axis and a channel axis, but has rank {}", x.rank());
  return scale_and_shift(x, scale.with_rank(x.rank() - 1), shift.with_rank(x.rank() - 1));
}

// Before opset 13 the axis and all after it count as one.
Integers softmax_axes(Node& node) {
  const Tensor x = node.input(0);
  return node.opset >= 13 ? Integers{node.integer("axis", -1)} : x.axes_from(x.axis(node.integer("axis", 1)));
}

Tensor less_maximum(Tensor x, const Integers& axes) { return x - x.reduce(Reduction::max, axes); }

}  // namespace

Results Softmax(Node& node) {
  const Tensor x = node.input(0);
  const Integers axes = softmax_axes(node);
  const Tensor weights = exp(less_maximum(x.widened(), axes));
  return (weights / weights.reduce(Reduction::sum, axes)).cast(x.dtype());
}

Results LogSoftmax(Node& node) {
  const Tensor x = node.input(0);
  const Integers axes = softmax_axes(node);
  const Tensor shifted = less_maximum(x.widened(), axes);
  return (shifted - log(exp(shifted).reduce(Reduction::sum, axes))).cast(x.dtype());
}

// `momentum` is for training, and `spatial` only changes the parameters' shape.
Results BatchNormalization(Node& node) {
  if (node.flag("training_mode")) fail(ErrorKind::unsupported, "BatchNormalization in training mode");
  const Tensor input = node.input(0), x = input.widened().with_rank(2);
  const auto parameter = [&](size_t index) { return node.input(index).cast(x.dtype()); };
  const Tensor scale = parameter(1) / sqrt(parameter(4) + epsilon(node));
  const Tensor y = scale_and_shift_channels(x, scale, parameter(2) - parameter(3) * scale);
  return y.cast(input.dtype()).reshape(input.shape());
}

Results InstanceNormalization(Node& node) {
  const Tensor x = node.input(0);
  return scale_and_shift_channels(standardise(node, x, 2).values, node.input(1), node.input(2)).cast(x.dtype());
}

Results GroupNormalization(Node& node) {
  const Tensor x = node.input(0);
  const int64_t groups = node.attribute<int64_t>("num_groups");
  expect(groups > 0, "'num_groups' must be positive, not {}", groups);
  const Dim channels = floor_div(x.extent(1), groups);
  node.graph.require(graph::equal(channels * groups, x.extent(1)), "'num_groups' to divide the channels");
  const Dims grouped = {x.extent(0), groups, channels * graph::product(std::span(x.shape()).subspan(2))};
  const Tensor normal = standardise(node, x.reshape(grouped), 2).values;
  // Opset 18 has a scale for each group, and opset 21 one for each channel.
  const Tensor y = node.opset < 21 ? normal : normal.reshape(x.shape());
  return scale_and_shift_channels(y, node.input(1), node.input(2)).cast(x.dtype()).reshape(x.shape());
}

Results LayerNormalization(Node& node) {
  const Tensor x = node.input(0);
  const auto [normal, mean, deviation] = standardise(node, x, x.axis(node.integer("axis", -1)));
  const Tensor y = scale_and_shift(normal, node.input(1), node.optional_input(2)).cast(x.dtype());
  const DType stash = stash_type(node);
  return graph::Values{y.value(), mean.cast(stash).value(), (1 / deviation).cast(stash).value()};
}

Results LpNormalization(Node& node) {
  const Tensor input = node.input(0), x = input.widened();
  const int64_t order = node.integer("p", 2);
  expect(order == 1 || order == 2, "'p' must be 1 or 2, not {}", order);
  const Tensor sum = (order == 1 ? abs(x) : x * x).reduce(Reduction::sum, {node.integer("axis", -1)});
  return select(equal(sum, 0), 0, x / (order == 1 ? sum : sqrt(sum))).cast(input.dtype());
}

}  // namespace tegula::onnx::operators
