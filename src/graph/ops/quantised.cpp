#include "graph/ops/quantised.hpp"

#include <algorithm>

namespace tegula::graph::ops {
namespace {

// Files list a zero point for each channel even where all are the same.
Tensor as_scalar_if_uniform(Tensor zero) {
  const std::vector<Word> words = Builder::words_of(root_of(zero.value())).value_or(std::vector<Word>());
  const bool are_same = !words.empty() && std::ranges::count(words, words[0]) == std::ssize(words);
  return are_same ? zero.with(zero.builder().known({words[0]}, {}, zero.dtype())) : zero;
}

// The u8 that was flipped, or null.
Value unflipped(Builder& builder, Value bytes) {
  if (bytes->is_view()) {
    const Value plain = unflipped(builder, bytes->operands[0]);
    return plain != nullptr ? builder.viewed_as(plain, bytes) : nullptr;
  }
  if (!bytes->is(Opcode::cast)) return nullptr;
  const Value flip = bytes->operands[0];
  const bool is_flip = flip->dtype == u8 && flip->is(Opcode::bit_xor) && uniform_value(flip->operands[1]) == 128;
  return is_flip ? flip->operands[0] : nullptr;
}

}  // namespace

Tensor quantise(Tensor x, Tensor scale, Tensor zero) {
  if (zero.dtype() == i8) return flipped(quantise(x, scale, flipped(zero)));
  Builder& builder = x.builder();
  const Dims shape = builder.broadcast_shapes(builder.broadcast_shapes(x.shape(), scale.shape()), zero.shape());
  return x.with(
      builder.composite(Op::quantise, attr::None{}, {x.value(), scale.value(), zero.value()}, zero.dtype(), shape));
}

Tensor dequantise(Tensor integers, Tensor scale, Tensor zero) { return centred(integers, zero).cast(f32) * scale; }

Tensor centred(Tensor integers, Tensor zero) {
  zero = as_scalar_if_uniform(zero);
  if (const Value plain = integers.dtype() == i8 ? unflipped(zero.builder(), integers.value()) : nullptr)
    return centred(integers.with(plain), flipped(zero));
  return less_zero_point(integers.cast(i32), zero.cast(i32));
}

Tensor rounded_steps(Tensor steps, Tensor zero) {
  return (uniform_value(zero.value()) == 0 ? round(steps) : round(steps) + zero.cast(f32)).cast(zero.dtype());
}

Tensor spread_over_blocks(Tensor parameter, int64_t axis, int64_t block, const Dim& extent) {
  const auto along = static_cast<int64_t>(parameter.axis(axis));
  const Dim blocks = parameter.extent(along), length = minimum(Dim(block), extent);
  Dims apart = parameter.shape();
  apart.insert(apart.begin() + along + 1, 1);
  parameter = parameter.reshape(apart);
  apart[along + 1] = length;
  return parameter.broadcast(apart).regrouped(along, 2, {blocks * length}).slice(along, 0, extent);
}

Tensor unpacked(Tensor bytes, int64_t bits) {
  if (bits == 8) return bytes;
  const Tensor shifts = (bytes.with(bytes.builder().iota(8 / bits)) * double(bits)).cast(u8);
  const Tensor integers =
      elementwise(Opcode::shr, {bytes.with_rank(bytes.rank() + 1), shifts}) & double((1 << bits) - 1);
  return integers.regrouped(-2, 2, {bytes.extent(-1) * (8 / bits)});
}

Tensor as_words(Tensor integers, int64_t bits) {
  const int64_t in_word = 32 / bits;
  const auto part = [&](int64_t index) {
    return integers.slice(-1, index, floor_div(integers.extent(-1), in_word), in_word).cast(u32);
  };
  Tensor words = part(0);
  for (int64_t index = 1; index < in_word; ++index)
    words = words | elementwise(Opcode::shl, {part(index), double(bits * index)});
  return words;
}

Tensor flipped(Tensor bytes) {
  const bool has_signs = bytes.dtype() == i8;
  return elementwise(Opcode::bit_xor, {bytes, has_signs ? -128.0 : 128.0}).cast(has_signs ? u8 : i8);
}

}  // namespace tegula::graph::ops
