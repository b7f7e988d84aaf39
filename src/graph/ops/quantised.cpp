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

Tensor flipped(Tensor bytes) {
  const bool has_signs = bytes.dtype() == i8;
  return elementwise(Opcode::bit_xor, {bytes, has_signs ? -128.0 : 128.0}).cast(has_signs ? u8 : i8);
}

}  // namespace tegula::graph::ops
