// tegula/block_scaled.hpp. Only the product on a processor, and that of a few rows on tensor cores, is an op of its
// own. The rest is written in the language, and each op takes the caller's line from its first operand.

#include "tegula/block_scaled.hpp"

#include "base/block_scaling.hpp"
#include "lang/operands.hpp"
#include "tegula/control.hpp"
#include "tegula/kernel.hpp"

namespace tegula {
namespace {

constexpr float greatest_byte = 127;

std::string type_text(const Tile& tile) { return fmt::format("{}{}", tile.dtype(), shape_text(tile.shape())); }

void check_weights(std::string_view name, const BlockScaled& b, detail::Where where) {
  if (b.words.dtype() != u32 || b.words.rank() != 2 || !is_float(b.scales.dtype()) || b.scales.rank() != 2 ||
      b.words.shape()[1] != b.scales.shape()[1])
    fail(ErrorKind::trace, where,
         "{} needs words of u32 [K * bits / 32, N] and floating scales [K / block, N], got {} and {}", name,
         type_text(b.words), type_text(b.scales));
  const int64_t depth = b.words.shape()[0] * 32 / std::max(b.bits, 1);
  if (const std::string why = block_scaling_fault(b.bits, depth, b.scales.shape()[0]); !why.empty())
    fail(ErrorKind::trace, where, "{} needs {}", name, why);
  if (b.zeros && (!is_float(b.zeros->dtype()) || b.zeros->shape() != b.scales.shape()))
    fail(ErrorKind::trace, where, "{} needs floating zero points shaped {}, got {}", name, shape_text(b.scales.shape()),
         type_text(*b.zeros));
}

Tile zero_points(const BlockScaled& b, detail::Where where) {
  return b.zeros ? *b.zeros : Tile(static_cast<float>(1 << (b.bits - 1)), where);
}

bool is_on_processor() { return target().kind == DeviceKind::cpu || target().kind == DeviceKind::interp; }

Tile scaled_mma(const Tile& a, const Tile& scales, const BlockScaled& b, const Tile& acc, detail::Where where) {
  ir::Values operands;
  for (const Tile& operand : {a, scales, b.words, b.scales, zero_points(b, where), acc})
    operands.push_back(lang::value_of(Operand(operand, where)));
  return lang::tile_of(lang::emit({ir::Opcode::scaled_mma, operands, {b.bits}}, where), where);
}

}  // namespace

QuantisedRows quantise_rows(const Tile& x, int64_t block, detail::Where where) {
  const auto here = [&](const Tile& tile) { return Operand(tile, where); };
  if (!is_float(x.dtype()) || x.rank() != 2 || !is_scaled_block(block) || x.shape()[1] % block != 0)
    fail(ErrorKind::trace, where,
         "quantise_rows needs floats [M, K], and a block that divides K and is a power of two from {} to {}, got {} "
         "and {}",
         shortest_scaled_block, longest_scaled_block, type_text(x), block);
  const int64_t rows = x.shape()[0], blocks = x.shape()[1] / block;
  const Tile apart = reshape(here(cast(here(x), f32)), {rows, blocks, block});
  const Tile greatest = max(here(abs(here(apart))), 2);
  // A block of zeros gives NaNs here, which the cast makes 0. One that is not finite keeps that in its scale.
  const Tile inverse = reshape(here(Operand(greatest_byte, where) / greatest), {rows, blocks, 1});
  const Tile bytes = cast(here(round(here(here(apart) * inverse))), i8);
  return {reshape(here(bytes), x.shape()), here(greatest) / greatest_byte};
}

Tile dequantise(const BlockScaled& weights, detail::Where where) {
  check_weights("dequantise", weights, where);
  const auto here = [&](const Tile& tile) { return Operand(tile, where); };
  const int64_t in_word = 32 / weights.bits, words = weights.words.shape()[0];
  const int64_t blocks = weights.scales.shape()[0], columns = weights.scales.shape()[1];
  const auto by_block = [&](const Tile& each) {
    const Tile wide = cast(here(each), f32);
    return each.rank() == 0 ? wide : reshape(here(wide), {blocks, 1, 1, columns});
  };
  const Tile shifts = cast(here(here(iota({in_word, 1}, 0, where)) * weights.bits), u32);
  const Tile shifted = here(reshape(here(weights.words), {blocks, words / blocks, 1, columns})) >> shifts;
  const Tile integers = cast(here(here(shifted) & ((1 << weights.bits) - 1)), i32);
  const Tile centred = here(cast(here(integers), f32)) - by_block(zero_points(weights, where));
  return reshape(here(here(centred) * by_block(weights.scales)), {words * in_word, columns});
}

Tile mma(const Tile& a, const BlockScaled& b, const Tile& acc, detail::Where where) {
  check_weights("mma", b, where);
  const int64_t depth = b.words.shape()[0] * 32 / b.bits;
  if (!is_float(a.dtype()) || a.rank() != 2 || a.shape()[1] != depth)
    fail(ErrorKind::trace, where, "mma needs floats [M, {}] or tg::QuantisedRows beside these weights, got {}", depth,
         type_text(a));
  if (is_on_processor() && acc.dtype() == f32 && a.dtype() != f64)
    return scaled_mma(cast(Operand(a, where), f32), Tile(1.0F, where), b, acc, where);
  const bool has_tensor_cores =
      target().kind == DeviceKind::gpu && is_half(a.dtype()) && target().has_matrix_unit(a.dtype());
  if (has_tensor_cores && acc.dtype() == f32 && acc.rank() == 2 &&
      suits_gpu_registers(acc.shape(), b.bits, depth / b.scales.shape()[0]))
    return scaled_mma(a, Tile(1.0F, where), b, acc, where);
  return mma(Operand(a, where), cast(Operand(dequantise(b, where), where), a.dtype()), acc);
}

Tile mma(const QuantisedRows& a, const BlockScaled& b, const Tile& acc, detail::Where where) {
  check_weights("mma", b, where);
  const auto here = [&](const Tile& tile) { return Operand(tile, where); };
  const int64_t depth = b.words.shape()[0] * 32 / b.bits, blocks = b.scales.shape()[0];
  const int64_t rows = acc.rank() == 2 ? acc.shape()[0] : 0;
  const auto is = [](const Tile& tile, DType type, const Shape& shape) {
    return tile.dtype() == type && tile.shape() == shape;
  };
  if (!is(a.bytes, i8, {rows, depth}) || !is(a.scales, f32, {rows, blocks}) ||
      !is(acc, f32, {rows, b.scales.shape()[1]}))
    fail(ErrorKind::trace, where,
         "mma needs bytes of i8 [M, {}], scales of f32 [M, {}] and an accumulator of f32 [M, {}], got {}, {} and {}",
         depth, blocks, b.scales.shape()[1], type_text(a.bytes), type_text(a.scales), type_text(acc));
  if (is_on_processor()) return scaled_mma(a.bytes, a.scales, b, acc, where);
  const Tile apart = reshape(here(cast(here(a.bytes), f32)), {rows, blocks, depth / blocks});
  return mma(reshape(here(here(apart) * reshape(here(a.scales), {rows, blocks, 1})), {rows, depth}), b, acc, where);
}

}  // namespace tegula
