// The operators of the domain com.microsoft that stand for a few standard ones.

#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/formulas.hpp"
#include "frontends/onnx/operators/quantised.hpp"

namespace tegula::onnx::operators::microsoft {
namespace {

Tensor plus(Tensor x, std::optional<Tensor> addend) {
  return addend ? x + addend->cast(x.dtype()).broadcast(x.shape()) : x;
}

graph::ops::Standardised standardise_rows(const Node& node, Tensor x, bool centres) {
  return standardise(x, {-1}, node.real("epsilon", 1e-12F), centres);
}

Results normalised_sum(Node& node, bool centres) {
  const DType type = node.input(0).dtype();
  const Tensor sum = plus(plus(node.input(0).widened(), node.optional_input(centres ? 4 : 3)), node.input(1));
  const auto [normal, mean, deviation] = standardise_rows(node, sum, centres);
  const Tensor y = scale_and_shift(normal, node.input(2), centres ? node.optional_input(3) : std::nullopt);
  return graph::Values{y.cast(type).value(), mean.cast(f32).value(), (1 / deviation).cast(f32).value(),
                       sum.cast(type).value()};
}

Tensor activated(const Node& node, Tensor x, const std::vector<float>& parameters) {
  const auto name = node.attribute<std::string>("activation", "");
  const auto parameter = [&](size_t index) -> double {
    expect(index < parameters.size(), "the activation {} lacks a parameter", name);
    return parameters[index];
  };
  if (name.empty()) return x;
  if (name == "Relu") return maximum(x, 0);
  if (name == "Tanh") return tanh(x);
  if (name == "Sigmoid") return sigmoid(x);
  if (name == "LeakyRelu") return select(x < 0, x * parameter(0), x);
  if (name == "HardSigmoid") return hard_sigmoid(x, parameter(0), parameter(1));
  if (name == "Clip") return clamp(x, parameter(0), parameter(1));
  fail(ErrorKind::unsupported, "the fused activation {}", name);
}

// `real` turns what comes from an input into floats.
Results embedded(Node& node, std::optional<Tensor> positions, DType type,
                 const std::function<Tensor(Tensor, size_t)>& real) {
  const Tensor words = node.input(0);
  expect(words.rank() == 2, "the words must have rank 2, not {}", words.rank());
  const auto rows = [&](size_t table, Tensor indices) { return real(node.input(table).gather(indices, 0), table); };
  Tensor sum = plus(rows(2, words).widened(), rows(3, positions.value_or(node.iota(words.extent(1)))));
  if (const std::optional<Tensor> segments = node.optional_input(1)) sum = plus(sum, rows(4, *segments));
  const Tensor y =
      scale_and_shift(standardise_rows(node, sum, true).values, real(node.input(5), 5), real(node.input(6), 6));
  const Tensor mask =
      shaped(node.optional_input(7).value_or(words.number(0).broadcast(words.shape())), words.shape(), "the mask");
  const Tensor lengths = equal(mask, 1).cast(i32).reduce(Reduction::sum, {1}, false);
  return graph::Values{y.cast(type).value(), lengths.value(), sum.cast(type).value()};
}

}  // namespace

Results Gelu(Node& node) { return elementwise(Opcode::gelu, {node.input(0)}); }

Results BiasGelu(Node& node) {
  const Tensor x = node.input(0);
  return elementwise(Opcode::gelu, {plus(x.widened(), node.input(1))}).cast(x.dtype());
}

Results FastGelu(Node& node) {
  const Tensor x = node.input(0);
  return gelu_by_tanh(plus(x.widened(), node.optional_input(1))).cast(x.dtype());
}

Results QuickGelu(Node& node) {
  const Tensor input = node.input(0), x = input.widened();
  return (x * sigmoid(x * node.real("alpha", 1.702F))).cast(input.dtype());
}

Results SkipLayerNormalization(Node& node) { return normalised_sum(node, true); }
Results SkipSimplifiedLayerNormalization(Node& node) { return normalised_sum(node, false); }

// `mask_index_type` concerns only shape inference.
Results EmbedLayerNormalization(Node& node) {
  return embedded(node, node.optional_input(8), node.input(2).dtype(),
                  [](Tensor part, size_t /*input*/) { return part; });
}

// Inputs 2 to 6 have their scales from input 8 on, and their zero points from 13.
Results QEmbedLayerNormalization(Node& node) {
  return embedded(node, std::nullopt, f32,
                  [&](Tensor part, size_t input) { return dequantised(node, part, {input + 6, input + 11}); });
}

Results FusedMatMul(Node& node) {
  const auto operand = [&](size_t index, std::string_view batch_flag, std::string_view flag) {
    const Tensor x = node.flag(batch_flag) ? node.input(index).moved(0, -2) : node.input(index);
    return node.flag(flag) && x.rank() > 1 ? x.moved(-1, -2) : x;
  };
  return matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB")) * node.real("alpha", 1);
}

Results FusedGemm(Node& node) {
  std::vector<float> parameters;
  for (const std::string_view name : {"activation_alpha", "activation_beta"})
    if (node.has(name)) parameters.push_back(node.attribute<float>(name));
  return activated(node, node.wrap(Gemm(node).values[0]), parameters);
}

Results FusedConv(Node& node) {
  const Tensor y = node.wrap(Conv(node).values[0]);
  return activated(node, plus(y, node.optional_input(3)), node.attribute<std::vector<float>>("activation_params", {}));
}

}  // namespace tegula::onnx::operators::microsoft
