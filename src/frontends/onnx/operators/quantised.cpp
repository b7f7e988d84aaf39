#include "frontends/onnx/operators/quantised.hpp"

#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/windows.hpp"
#include "graph/ops/quantised.hpp"

namespace tegula::onnx::operators {
namespace {

// A scale or a zero point, shaped to broadcast to `x`.
Tensor spread(Node& node, Tensor parameter, Tensor x, int64_t axis) {
  const int64_t block = node.integer("block_size", 0);
  expect(block >= 0, "'block_size' must not be negative, but is {}", block);
  if (graph::product(parameter.shape()) == 1) return parameter.reshape({});
  if (block > 0) {
    expect(parameter.rank() == x.rank(), "the scales of blocks must have the rank {}, not {}", x.rank(),
           parameter.rank());
    const Dim& extent = x.extent(axis);
    node.graph.unify(parameter.extent(axis), ceil_div(extent, block), "numbers of scales and of blocks");
    parameter = spread_over_blocks(parameter, axis, block, extent);
  } else if (parameter.rank() == 1) {
    parameter = parameter.with_rank(x.rank() - x.axis(axis));
  }
  return parameter.broadcast(x.shape());
}

Tensor zero_point(Node& node, Tensor x, size_t index, int64_t axis, DType otherwise) {
  const std::optional<Tensor> zero = node.optional_input(index);
  const DType type = zero ? zero->dtype() : otherwise;
  expect(is_integer(type) && size_of(type) <= 4 && type != u32, "{} is not a quantised type", type);
  return zero ? spread(node, *zero, x, axis) : node.wrap(node.graph.scalar(0, type));
}

Tensor zero_point_of(Node& node, Tensor integers, size_t index, int64_t axis) {
  const Tensor zero = zero_point(node, integers, index, axis, integers.dtype());
  expect(zero.dtype() == integers.dtype(), "input {} must be {}, not {}", index, integers.dtype(), zero.dtype());
  return zero;
}

Tensor scale_of(Node& node, Tensor x, const Quantisation& inputs) {
  const Tensor scale = node.input(inputs.scale);
  expect(is_float(scale.dtype()), "input {} is a scale, and cannot be {}", inputs.scale, scale.dtype());
  return spread(node, scale.cast(f32), x, inputs.axis);
}

Tensor bytes_input(Node& node, size_t index) {
  const Tensor x = node.input(index);
  expect(is_byte(x.dtype()), "input {} must be u8 or i8, not {}", index, x.dtype());
  return x;
}

// The type that an attribute names, where 0 names none.
DType type_in(const Node& node, std::string_view name, DType otherwise) {
  const int64_t code = node.integer(name, 0);
  return code != 0 ? element_type(code) : otherwise;
}

}  // namespace

Tensor dequantised(Node& node, Tensor integers, const Quantisation& inputs) {
  const Tensor scale = scale_of(node, integers, inputs), zero = zero_point_of(node, integers, inputs.zero, inputs.axis);
  return dequantise(integers, scale, zero);
}

Tensor centred_input(Node& node, size_t index, size_t zero_index, int64_t axis) {
  const Tensor x = bytes_input(node, index);
  return centred(x, zero_point_of(node, x, zero_index, axis));
}

Tensor quantised(Node& node, Tensor x, const Quantisation& inputs, DType type) {
  const Tensor scale = scale_of(node, x, inputs), zero = zero_point(node, x, inputs.zero, inputs.axis, type);
  return quantise(x.cast(f32), scale, zero);
}

// Rows come first, so that all the threads share the work, and a kernel that has whole rows at hand can do it.
Dynamic quantised_dynamically(Tensor x) {
  expect(x.dtype() == f32, "only f32 is quantised dynamically, not {}", x.dtype());
  const auto extreme = [&](Reduction reduction) {
    return x.reduce(reduction, x.rank() > 1 ? Integers{-1} : Integers{}).reduce(reduction, x.axes_from(0));
  };
  const Tensor low = minimum(extreme(Reduction::min), 0), high = maximum(extreme(Reduction::max), 0);
  const Tensor scale = select(equal(low, high), 1, (high - low) / 255), zero = round(-low / scale).cast(u8);
  return {quantise(x, scale, zero), scale.reshape({}), zero.reshape({})};
}

Results QuantizeLinear(Node& node) {
  Tensor x = node.input(0);
  const Quantisation inputs{1, 2, node.integer("axis", 1)};
  const DType type = type_in(node, "output_dtype", u8), precision = type_in(node, "precision", node.input(1).dtype());
  if (!is_half(precision) || node.opset < 23) return quantised(node, x, inputs, type);
  // The quotient is rounded to that type first.
  x = (x.cast(precision).cast(f32) / scale_of(node, x, inputs)).cast(precision).cast(f32);
  return quantise(x, x.number(1), zero_point(node, x, 2, inputs.axis, type));
}

Results DequantizeLinear(Node& node) {
  return dequantised(node, node.input(0), {1, 2, node.integer("axis", 1)})
      .cast(type_in(node, "output_dtype", node.input(1).dtype()));
}

Results DynamicQuantizeLinear(Node& node) {
  const auto [bytes, scale, zero] = quantised_dynamically(node.input(0));
  return graph::Values{bytes.value(), scale.value(), zero.value()};
}

// A list has one zero point for each row of the left operand, or for each column of the right.
Results MatMulInteger(Node& node) { return matmul(centred_input(node, 0, 2, -2), centred_input(node, 1, 3, -1)); }

Results QLinearMatMul(Node& node) {
  const Tensor a = dequantised(node, bytes_input(node, 0), {1, 2, -2});
  return quantised(node, matmul(a, dequantised(node, bytes_input(node, 3), {4, 5})), {6, 7, -2});
}

Results ConvInteger(Node& node) { return convolved(node, centred_input(node, 0, 2, 1), centred_input(node, 1, 3, 0)); }

Results QLinearConv(Node& node) {
  const Tensor x = dequantised(node, bytes_input(node, 0), {1, 2, 1});
  Tensor y = convolved(node, x, dequantised(node, bytes_input(node, 3), {4, 5, 0}));
  if (const std::optional<Tensor> bias = node.optional_input(8)) {
    const Tensor real = bias->cast(f32) * (node.scalar_input(1).cast(f32) * node.input(4).cast(f32));
    y = y + real.reshape({y.extent(1)}).with_rank(y.rank() - 1);
  }
  return quantised(node, y, {6, 7, 1});
}

}  // namespace tegula::onnx::operators
