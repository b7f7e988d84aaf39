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

// ONNX Runtime rounds activations by blocks up to this long, and only at this `accuracy_level`.
constexpr int64_t longest_rounded_block = 256, level_of_bytes = 4;

int64_t checked_bits(const Node& node, std::string_view name) {
  const int64_t bits = node.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail(ErrorKind::unsupported, "{} with {} bits", name, bits);
  return bits;
}

int64_t checked_block(int64_t block) {
  expect(block >= 16 && block <= Dim::symbol_limit && std::has_single_bit(uint64_t(block)),
         "'block_size' must be a power of two from 16, not {}", block);
  return block;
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

Results MatMulNBits(Node& node) {
  const int64_t depth = node.attribute<int64_t>("K"), columns = node.attribute<int64_t>("N");
  const int64_t bits = checked_bits(node, "MatMulNBits"), block = checked_block(node.attribute<int64_t>("block_size"));
  if (node.optional_input(4)) fail(ErrorKind::unsupported, "MatMulNBits with group indices");
  expect(std::min(depth, columns) > 0, "'K' and 'N' must be positive, not {} and {}", depth, columns);
  const Tensor a = node.input(0), bytes = node.input(1);
  expect(is_float(a.dtype()) && bytes.dtype() == u8, "cannot multiply {} by packed {}", a.dtype(), bytes.dtype());
  node.graph.unify(a.extent(-1), depth, "inner extents");

  const Dim blocks = ceil_div(Dim(depth), block);
  graph::Values weights;
  const auto add = [&](Tensor by_rows) { weights.push_back(by_rows.transpose({1, 0}).value()); };
  // Two rows of bf16 would share a packed word, as only an mma's own operands should.
  const auto floats = [](Tensor x) { return x.dtype() == f16 ? x : x.cast(f32); };
  add(as_words(bytes.reshape({columns, blocks * (block / 8 * bits)}), 8));
  add(floats(node.input(2).reshape({columns, blocks})));
  if (const std::optional<Tensor> given = node.optional_input(3))
    // An f16 holds each of these integers exactly.
    add(given->dtype() == u8
            ? unpacked(given->reshape({columns, ceil_div(blocks * bits, 8)}), bits).slice(1, 0, blocks).cast(f16)
            : floats(given->reshape({columns, blocks})));
  const bool may_round = node.integer("accuracy_level", 0) == level_of_bytes && block <= longest_rounded_block;
  const kernels::BlockScaledMatmul family{
      .bits = bits, .block = block, .has_zeros = weights.size() > 2, .may_take_bytes = may_round && a.dtype() != f64};
  return with_bias(node, a.with(node.graph.block_scaled_matmul(family, a.value(), weights)), 5);
}

// Only the rows that are looked up become floats.
Results GatherBlockQuantized(Node& node) {
  const Tensor data = node.input(0), scales = node.input(2), indices = node.input(1);
  const int64_t bits = checked_bits(node, "GatherBlockQuantized"),
                block = checked_block(node.integer("block_size", 128));
  const auto looked_up = static_cast<int64_t>(data.axis(node.integer("gather_axis", 0)));
  const auto blocked = static_cast<int64_t>(data.axis(node.integer("quantize_axis", 1)));
  const std::optional<Tensor> zeros = node.optional_input(3);
  // A u8 holds several integers, where an element of 4 bits is just one.
  const bool is_packed = !node.flag(has_four_bit_data);
  expect(!is_packed || data.dtype() == u8, "the data must be u8, int4 or uint4, not {}", data.dtype());
  expect(!is_packed || (looked_up == 0 && blocked > 0 && std::cmp_equal(blocked + 1, data.rank())),
         "u8 data must be looked up along its first axis, and have its blocks along its last");
  expect(is_float(scales.dtype()) && (!zeros || zeros->dtype() == data.dtype()),
         "the scales must be floats, and the zero points of the data's type");

  const Dim extent = data.extent(blocked) * (is_packed ? 8 / bits : 1);
  Dims shape = data.shape();
  shape[blocked] = ceil_div(extent, block);
  const auto integers = [&](Tensor x) { return is_packed ? unpacked(x, bits) : x; };
  const Tensor rows = integers(data.gather(indices, looked_up));
  const auto for_rows = [&](Tensor parameter, bool is_zero_point) {
    Dims own = shape;
    if (is_zero_point && is_packed) own.back() = ceil_div(own.back() * bits, 8);
    parameter = shaped(parameter, own, is_zero_point ? "the zero points" : "the scales");
    if (blocked == looked_up) {
      const Tensor given = indices.cast(i64), positions = select(given < 0, given + node.index(extent), given);
      return parameter.gather(positions / node.index(block), looked_up);
    }
    parameter = parameter.gather(indices, looked_up);
    if (is_zero_point && is_packed) parameter = integers(parameter).slice(-1, 0, shape.back());
    const int64_t axis = blocked < looked_up ? blocked : blocked + static_cast<int64_t>(indices.rank()) - 1;
    return spread_over_blocks(parameter, axis, block, extent);
  };
  const Tensor zero = zeros ? for_rows(*zeros, true) : rows.number(is_packed ? 1 << (bits - 1) : 0);
  return dequantise(rows, for_rows(scales, false).cast(f32), zero).cast(scales.dtype());
}

}  // namespace tegula::onnx::operators::microsoft
