#include <algorithm>

#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/formulas.hpp"

namespace tegula::onnx::operators {
namespace {

using graph::ops::Standardised;

double epsilon(const Node& node) { return node.real("epsilon", 1e-5F); }

DType stash_type(const Node& node) {
  const DType type = node.has("stash_type") ? element_type(node.attribute<int64_t>("stash_type")) : f32;
  expect(is_float(type), "'stash_type' must be a floating type, not {}", type);
  return type;
}

Standardised standardise_from(const Node& node, Tensor x, size_t first_axis, bool centres = true) {
  return standardise(x.cast(std::max({x.dtype(), stash_type(node), f32})), x.axes_from(first_axis), epsilon(node),
                     centres);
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

}  // namespace

Results Softmax(Node& node) { return softmax(node.input(0), softmax_axes(node)).cast(node.input(0).dtype()); }
Results LogSoftmax(Node& node) { return log_softmax(node.input(0), softmax_axes(node)).cast(node.input(0).dtype()); }

Results Hardmax(Node& node) {
  const Tensor x = node.input(0);
  const Integers axes = softmax_axes(node);
  const Dim count = graph::product(std::span(x.shape()).subspan(x.axis(axes[0]), axes.size()));
  const Tensor rows = x.regrouped(axes[0], axes.size(), {count});
  const Tensor position = node.iota(count).with_rank(rows.rank() - rows.axis(axes[0]));
  return equal(position, rows.reduce(Reduction::argmax, {axes[0]})).cast(x.dtype()).reshape(x.shape());
}

// `spatial` only changes the parameters' shape.
Results BatchNormalization(Node& node) {
  const Tensor input = node.input(0), x = input.widened().with_rank(2);
  const auto parameter = [&](size_t index) { return node.input(index).cast(x.dtype()); };
  const auto normalised = [&](Tensor mean, Tensor variance) {
    const Tensor scale = parameter(1) / sqrt(variance + epsilon(node));
    return scale_and_shift_channels(x, scale, parameter(2) - mean * scale).cast(input.dtype()).reshape(input.shape());
  };
  if (!node.flag("training_mode")) return normalised(parameter(3), parameter(4));

  Integers axes = x.axes_from(2);
  axes.push_back(0);
  const Tensor mean = x.mean(axes, false), centred = x - x.mean(axes), variance = (centred * centred).mean(axes, false);
  const double momentum = node.real("momentum", 0.9F);
  const auto running = [&](size_t index, Tensor latest) {
    return (parameter(index) * momentum + latest * (1 - momentum)).cast(node.input(index).dtype()).value();
  };
  return graph::Values{normalised(mean, variance).value(), running(3, mean), running(4, variance)};
}

Results InstanceNormalization(Node& node) {
  const Tensor x = node.input(0);
  return scale_and_shift_channels(standardise_from(node, x, 2).values, node.input(1), node.input(2)).cast(x.dtype());
}

Results GroupNormalization(Node& node) {
  const Tensor x = node.input(0);
  const int64_t groups = node.attribute<int64_t>("num_groups");
  expect(groups > 0, "'num_groups' must be positive, not {}", groups);
  const Dim channels = floor_div(x.extent(1), groups);
  node.graph.require(graph::equal(channels * groups, x.extent(1)), "'num_groups' to divide the channels");
  const Dims grouped = {x.extent(0), groups, channels * graph::product(std::span(x.shape()).subspan(2))};
  const Tensor normal = standardise_from(node, x.reshape(grouped), 2).values;
  // Opset 18 has a scale for each group, and opset 21 one for each channel.
  const Tensor y = node.opset < 21 ? normal : normal.reshape(x.shape());
  return scale_and_shift_channels(y, node.input(1), node.input(2)).cast(x.dtype()).reshape(x.shape());
}

Results LayerNormalization(Node& node) {
  const Tensor x = node.input(0);
  const auto [normal, mean, deviation] = standardise_from(node, x, x.axis(node.integer("axis", -1)));
  const Tensor y = scale_and_shift(normal, node.input(1), node.optional_input(2)).cast(x.dtype());
  const DType stash = stash_type(node);
  return graph::Values{y.value(), mean.cast(stash).value(), (1 / deviation).cast(stash).value()};
}

Results RMSNormalization(Node& node) { return SimplifiedLayerNormalization(node).values[0]; }

// ONNX Runtime's own, although it has no domain.
Results SimplifiedLayerNormalization(Node& node) {
  const Tensor x = node.input(0), scale = node.input(1);
  const auto [normal, mean, deviation] = standardise_from(node, x, x.axis(node.integer("axis", -1)), false);
  return graph::Values{scale_and_shift(normal, scale, std::nullopt).cast(scale.dtype()).value(),
                       (1 / deviation).cast(stash_type(node)).value()};
}

Results MeanVarianceNormalization(Node& node) {
  const Tensor input = node.input(0);
  const auto [normal, mean, deviation] = standardise(input, node.attribute("axes", Integers{0, 2, 3}), 0);
  return ((input.widened() - mean) / (deviation + 1e-9)).cast(input.dtype());
}

Results LRN(Node& node) {
  constexpr int64_t widest = 1024;
  const Tensor input = node.input(0), x = input.widened();
  const int64_t size = node.attribute<int64_t>("size");
  expect(size > 0, "'size' must be positive, not {}", size);
  if (size > widest) fail(ErrorKind::unsupported, "LRN over more than {} channels", widest);
  const Tensor squares = (x * x).pad(1, (size - 1) / 2, size / 2);
  Tensor sum = squares.slice(1, 0, x.extent(1));
  for (int64_t shift = 1; shift < size; ++shift) sum = sum + squares.slice(1, shift, x.extent(1));
  const Tensor base = node.real("bias", 1) + node.real("alpha", 1e-4F) / static_cast<double>(size) * sum;
  return (x / elementwise(Opcode::pow, {base, node.real("beta", 0.75F)})).cast(input.dtype());
}

Results LpNormalization(Node& node) {
  const Tensor input = node.input(0), x = input.widened();
  const int64_t order = node.integer("p", 2);
  expect(order == 1 || order == 2, "'p' must be 1 or 2, not {}", order);
  const Tensor sum = (order == 1 ? abs(x) : x * x).reduce(Reduction::sum, {node.integer("axis", -1)});
  return select(equal(sum, 0), 0, x / (order == 1 ? sum : sqrt(sum))).cast(input.dtype());
}

}  // namespace tegula::onnx::operators
