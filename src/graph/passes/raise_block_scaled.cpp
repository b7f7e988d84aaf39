// A matmul whose constant weights are dequantised by blocks along K keeps them as integers, in as few bits as they
// need.

#include <algorithm>
#include <bit>

#include "base/block_scaling.hpp"
#include "graph/ops/quantised.hpp"
#include "graph/passes/affine.hpp"
#include "graph/passes/rules.hpp"
#include "runtime/memory/buffer.hpp"

namespace tegula::graph {
namespace {

using ops::Tensor;

struct Blocks {
  Tensor parameter;  // one for each block
  int64_t length;
};

// Undoes ops::spread_over_blocks of a matrix along this axis, through any transposes and casts after it.
std::optional<Blocks> blocks_of(Tensor spread, size_t axis) {
  const Value node = spread.value();
  if (node->rank() != 2 || node->operands.empty()) return std::nullopt;
  const Tensor source = spread.with(node->operands[0]);
  if (node->op == Op::reshape) {
    if (source.value()->op != Op::broadcast || source.rank() != 3) return std::nullopt;
    const Tensor one_each = spread.with(source.value()->operands[0]);
    Dims apart = source.shape(), joined = source.shape();
    const std::optional<int64_t> length = std::exchange(apart[axis + 1], 1).constant();
    joined[axis] = joined[axis] * joined[axis + 1];
    joined.erase(joined.begin() + static_cast<int64_t>(axis) + 1);
    if (!length || one_each.shape() != apart || spread.shape() != joined) return std::nullopt;
    return Blocks{one_each.regrouped(static_cast<int64_t>(axis), 2, {apart[axis]}), *length};
  }
  const bool is_turned = node->op == Op::transpose;
  const bool is_start = node->op == Op::slice && node->as<attr::Slice>() == attr::Slice{{0, 0}, {1, 1}} &&
                        source.shape()[1 - axis] == node->shape[1 - axis];
  if (!is_turned && !is_start && !node->is(ir::Opcode::cast)) return std::nullopt;
  std::optional<Blocks> blocks = blocks_of(source, is_turned ? 1 - axis : axis);
  if (blocks)
    blocks->parameter = (is_turned ? blocks->parameter.transpose({1, 0}) : blocks->parameter).cast(node->dtype);
  return blocks;
}

// 4 if all these bytes fit in that many bits, and otherwise 8.
int64_t bits_needed(Value bytes) {
  const Value root = root_of(bytes);
  if (root->op != Op::constant) return 8;
  const std::optional<Buffer>& data = root->as<attr::Constant>().data;
  if (!data) return 8;
  const ByteRange range = runtime::addresses_of(runtime::state_of(*data));
  const std::span all(std::bit_cast<const std::uint8_t*>(range.begin), static_cast<size_t>(range.size()));
  const int offset = is_signed(bytes->dtype) ? 8 : 0;
  return std::ranges::all_of(all, [&](std::uint8_t byte) { return std::uint8_t(byte + offset) < 16; }) ? 4 : 8;
}

}  // namespace

Value raise_block_scaled(Builder& builder, Value node) {
  if (node->op != Op::dot) return nullptr;
  const Value a = node->operands[0];
  Value b = node->operands[1];
  if (!b->is_constant || b->rank() != 2 || a->dtype != node->dtype || !(a->dtype == f32 || is_half(a->dtype)))
    return nullptr;
  // The kernel too rounds each weight to the type of `a`.
  const bool is_turned = b->op == Op::transpose;
  if (is_turned) b = b->operands[0];
  if (is_half(b->dtype) && b->is(ir::Opcode::cast)) b = b->operands[0];
  const std::optional<Affine> weights =
      as_affine(is_turned ? Tensor(builder, b).transpose({1, 0}) : Tensor(builder, b));
  const std::optional<Blocks> scales = weights && weights->scale ? blocks_of(*weights->scale, 0) : std::nullopt;
  if (!weights || !scales || !is_scaled_block(scales->length)) return nullptr;
  const Dims shape = scales->parameter.shape();
  const Dim depth = a->shape.back();
  const std::optional<Blocks> zeros = blocks_of(weights->zero, 0);
  const bool zeros_fit =
      zeros ? zeros->length == scales->length && zeros->parameter.shape() == shape : weights->zero.extent(0) == 1;
  if (!zeros_fit || shape[0] != ceil_div(depth, scales->length)) return nullptr;

  // The words hold integers without signs.
  const int64_t bits = bits_needed(weights->bytes.value()), middle = int64_t{1} << (bits - 1);
  const double offset = is_signed(weights->bytes.dtype()) ? double(middle) : 0;
  const Tensor integers =
      (weights->bytes.transpose({1, 0}).cast(u8) + offset).pad(1, 0, shape[0] * scales->length - depth);
  Values operands = {as_words(integers, bits).transpose({1, 0}).value(), scales->parameter.value()};
  const Tensor zero = (zeros ? zeros->parameter : weights->zero) + offset;
  if (uniform_number(zero.value()) != double(middle)) operands.push_back(zero.cast(f16).broadcast(shape).value());
  return builder.block_scaled_matmul({.bits = bits, .block = scales->length, .has_zeros = operands.size() > 2}, a,
                                     operands);
}

}  // namespace tegula::graph
