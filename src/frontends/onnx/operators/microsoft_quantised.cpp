// The quantised operators that ONNX Runtime's own tools write.

#include <bit>

#include "base/shape.hpp"
#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/formulas.hpp"
#include "frontends/onnx/operators/quantised.hpp"
#include "graph/ops/quantised.hpp"

namespace tegula::onnx::operators::microsoft {
namespace {

// The tensor at this index, with its scale and zero point after it.
Tensor real_input(Node& node, size_t index, int64_t axis = -1) {
  return dequantised(node, node.input(index), {index + 1, index + 2, axis});
}

// Of the first input's type, with its scale and zero point at this index.
Tensor like_input(Node& node, Tensor y, size_t index) {
  return quantised(node, y, {index, index + 1}, node.input(0).dtype());
}

Tensor with_bias(Node& node, Tensor y, size_t index) {
  const std::optional<Tensor> bias = node.optional_input(index);
  return bias ? y + bias->broadcast(y.shape()) : y;
}

// A matmul of integers, times both operands' scales. ONNX Runtime's optimiser makes these operators of a MatMulInteger
// and a Mul, and cannot tell which scale was whose. So each broadcasts against the result, as it did in the Mul.
Tensor scaled_product(Tensor a, Tensor b, Tensor one_scale, Tensor other_scale) {
  const Tensor sums = matmul(a.cast(f32), b.cast(f32));
  return (sums * (one_scale.cast(f32) * other_scale.cast(f32))).reshape(sums.shape());
}

// [N, any] bytes, as the integers of this many bits in them. The lowest come first.
Tensor unpacked(const Node& node, Tensor bytes, int64_t bits) {
  const Tensor shifts = (node.iota(8 / bits) * static_cast<double>(bits)).cast(u8);
  const Tensor integers = elementwise(Opcode::shr, {bytes.with_rank(3), shifts}) & double((1 << bits) - 1);
  return integers.reshape({bytes.extent(0), bytes.extent(1) * (8 / bits)});
}

// [N, 4 any] bytes, four to a u32.
Tensor as_words(Tensor bytes) {
  const Dim count = floor_div(bytes.extent(1), 4);
  Tensor words = bytes.slice(1, 0, count, 4).cast(u32);
  for (int64_t index = 1; index < 4; ++index)
    words = words | elementwise(Opcode::shl, {bytes.slice(1, index, count, 4).cast(u32), double(8 * index)});
  return words;
}

}  // namespace

Results QuantizeLinear(Node& node) { return operators::QuantizeLinear(node); }
Results DequantizeLinear(Node& node) { return operators::DequantizeLinear(node); }
Results QLinearAdd(Node& node) { return like_input(node, real_input(node, 0) + real_input(node, 3), 6); }
Results QLinearMul(Node& node) { return like_input(node, real_input(node, 0) * real_input(node, 3), 6); }
Results QLinearSigmoid(Node& node) { return like_input(node, sigmoid(real_input(node, 0)), 3); }

Results QLinearLeakyRelu(Node& node) {
  const Tensor x = real_input(node, 0);
  return like_input(node, select(x < 0, x * node.real("alpha", 0.01F), x), 3);
}

Results QLinearSoftmax(Node& node) {
  const Tensor x = real_input(node, 0);
  const bool flattens = node.attribute<int64_t>("opset") < 13;
  const int64_t axis = node.integer("axis", -1);  // in every opset, unlike Softmax's
  return like_input(node, softmax(x, flattens ? x.axes_from(x.axis(axis)) : Integers{axis}), 3);
}

Results QLinearGlobalAveragePool(Node& node) {
  const Tensor x = real_input(node, 0);
  Integers axes = x.axes_from(2);
  for (int64_t& axis : axes) axis -= node.flag("channels_last") ? 1 : 0;
  return like_input(node, x.mean(axes), 3);
}

Results QLinearConcat(Node& node) {
  std::vector<Tensor> parts;
  for (size_t index = 2; parts.empty() || node.optional_input(index); index += 3)
    parts.push_back(quantised(node, real_input(node, index), {0, 1}));
  return concatenate(parts, node.attribute<int64_t>("axis"));
}

Results QGemm(Node& node) {
  const auto matrix = [&](size_t index, bool is_turned) {
    expect(node.input(index).rank() == 2, "input {} must be a matrix", index);
    const Tensor x = real_input(node, index, is_turned ? 0 : 1);
    return is_turned ? x.transpose({1, 0}) : x;
  };
  Tensor y = matmul(matrix(0, node.flag("transA")), matrix(3, node.flag("transB")));
  if (const std::optional<Tensor> bias = node.optional_input(6))
    y = y + (bias->cast(f32) * (node.scalar_input(1) * node.input(4))).broadcast(y.shape());
  y = y * node.real("alpha", 1);
  return node.optional_input(7) ? like_input(node, y, 7) : y;
}

Results MatMulIntegerToFloat(Node& node) {
  const Tensor y =
      scaled_product(centred_input(node, 0, 4, -2), centred_input(node, 1, 5, -1), node.input(2), node.input(3));
  return with_bias(node, y.cast(node.input(2).dtype()), 6);
}

Results DynamicQuantizeMatMul(Node& node) {
  const auto [bytes, scale, zero] = quantised_dynamically(node.input(0));
  const Tensor a = centred(bytes, zero);
  return with_bias(node, scaled_product(a, centred_input(node, 1, 3, -1), scale, node.input(2)), 4);
}

// `accuracy_level` only permits less accuracy than this has.
Results MatMulNBits(Node& node) {
  const int64_t depth = node.attribute<int64_t>("K"), columns = node.attribute<int64_t>("N");
  const int64_t bits = node.integer("bits", 4), block = node.attribute<int64_t>("block_size");
  if (bits != 2 && bits != 4 && bits != 8) fail(ErrorKind::unsupported, "MatMulNBits with {} bits", bits);
  if (node.optional_input(4)) fail(ErrorKind::unsupported, "MatMulNBits with group indices");
  expect(block >= 16 && block <= Dim::symbol_limit && std::has_single_bit(uint64_t(block)),
         "'block_size' must be a power of two from 16, not {}", block);
  expect(std::min(depth, columns) > 0, "'K' and 'N' must be positive, not {} and {}", depth, columns);
  const Tensor a = node.input(0), bytes = node.input(1);
  expect(is_float(a.dtype()) && bytes.dtype() == u8, "cannot multiply {} by packed {}", a.dtype(), bytes.dtype());
  node.graph.unify(a.extent(-1), depth, "inner extents");

  const Dim blocks = ceil_div(Dim(depth), block);
  const Tensor words = as_words(bytes.reshape({columns, blocks * (block / 8 * bits)}));
  const Tensor scales = node.input(2).reshape({columns, blocks});
  Tensor zeros = node.wrap(node.graph.scalar(1 << (bits - 1), f32)).with_rank(2);
  if (const std::optional<Tensor> given = node.optional_input(3)) {
    // An f16 holds each of these integers exactly.
    zeros =
        given->dtype() == u8
            ? unpacked(node, given->reshape({columns, ceil_div(blocks * bits, 8)}), bits).slice(1, 0, blocks).cast(f16)
            : given->reshape({columns, blocks});
  }
  const auto by_columns = [](Tensor x) { return x.transpose({1, 0}).value(); };
  const graph::Value y =
      node.graph.block_scaled_matmul(a.value(), by_columns(words), by_columns(scales), by_columns(zeros), bits, block);
  return with_bias(node, a.with(y), 5);
}

}  // namespace tegula::onnx::operators::microsoft
