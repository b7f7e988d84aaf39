#include "backends/cpu/matmul/dots.hpp"

#include "backends/cpu/codegen/arithmetic.hpp"

namespace tegula::cpu {
namespace {

Reg as(const Emitter& out, Reg value, DType type, int64_t lanes) {
  return convert(LLVMBitCast, value, out.type_of(type, lanes));
}

// One of the elements in each word, as an i32 or an f32.
Reg element(const Emitter& out, Reg words, DType type, int64_t index, int64_t lanes) {
  if (type == bf16)
    return as(out, index == 0 ? binary(LLVMShl, words, 16) : binary(LLVMAnd, words, 0xffff0000), f32, lanes);
  const int64_t bits = 8 * bytes_of(type);
  return binary(is_signed(type) ? LLVMAShr : LLVMLShr, binary(LLVMShl, words, 32 - bits - bits * index), 32 - bits);
}

Reg x86(const Emitter& out, const std::array<std::string_view, 3>& by_width, int64_t lanes, const Regs& operands) {
  return out.intrinsic(fmt::format("llvm.x86.{}", by_width.at(lanes / 8)), {}, operands);
}

}  // namespace

Reg add_pairs(const Emitter& out, Reg sum, Reg pairs, int64_t lanes, int64_t factor) {
  if (out.machine().emulates_dots) {
    const Reg words = as(out, pairs, i32, lanes);
    return sum + (element(out, words, i16, 0, lanes) + element(out, words, i16, 1, lanes)) * factor;
  }
  return sum + x86(out, {"sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"}, lanes,
                   {pairs, out.constant(factor, i16, 2 * lanes)});
}

int64_t step_depth(DType b, DType c) { return b != c ? rows_in_word(b) : 1; }

Reg emulated_dot(const Emitter& out, Reg sum, Reg a, DType a_type, Reg b, DType b_type, int64_t lanes) {
  for (int64_t index = rows_in_word(b_type); index-- > 0;) {
    const Reg x = element(out, a, a_type, index, lanes), y = element(out, b, b_type, index, lanes);
    sum = b_type == bf16 ? arithmetic(out, ir::Opcode::fma, f32, {x, y, sum}) : sum + x * y;
  }
  return sum;
}

Reg pair_sums(const Emitter& out, Reg without_signs, Reg with_signs, int64_t lanes) {
  if (!out.machine().emulates_dots)
    return x86(out, {"ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512"}, lanes,
               {as(out, without_signs, u8, 4 * lanes), as(out, with_signs, u8, 4 * lanes)});
  const Reg a = as(out, without_signs, u16, 2 * lanes), b = as(out, with_signs, i16, 2 * lanes);
  const Reg low = binary(LLVMAnd, a, 0xff) * binary(LLVMAShr, binary(LLVMShl, b, 8), 8);
  return out.intrinsic("llvm.sadd.sat", {a.type()}, {low, binary(LLVMLShr, a, 8) * binary(LLVMAShr, b, 8)});
}

Step::Step(const Machine& machine, DType a, DType b, DType c, bool is_fixed_up)
    : a_(a), b_(b), c_(c), depth_(step_depth(b, c)), is_fixed_up_(is_fixed_up) {
  if (depth_ == 1 || a == f32) return;
  dots_ = a == bf16 ? Dots::bf16 : machine.dots == Dots::arm ? Dots::arm : std::min(machine.dots, Dots::vnni);
  moves_left_ = is_byte(a) && takes_words() && (a == b) != (dots_ == Dots::arm);
  if (moves_left_) a_ = a == u8 ? i8 : u8;
}

// One product of bytes never saturates, so unscreened pairs are taken apart.
int64_t Step::passes(int64_t rows) const {
  return !takes_words() ? rows : dots_ == Dots::avx2 && (!is_fixed_up_ || rows < depth_) ? 2 : 1;
}

int64_t Step::other_registers() const {
  return (dots_ == Dots::avx2 ? 2 : 0) + (passes(depth_) > 1 ? 1 : 0) + (moves_left_ ? 1 : 0);
}

Reg Step::right(const Emitter& out, Reg words, int64_t pass, int64_t rows, int64_t lanes) const {
  if (depth_ == 1) return cast(out, words, b_, c_, lanes);
  if (!takes_words()) return element(out, words, b_, pass, lanes);
  if (passes(rows) == 2) return binary(LLVMAnd, words, int64_t{0x00ff00ff} << 8 * pass);
  // The row that does not count might be NaN.
  return b_ == bf16 && rows == 1 ? binary(LLVMAnd, words, 0xffff) : words;
}

Reg Step::left(const Emitter& out, Reg address, int64_t pass, int64_t rows, int64_t lanes) const {
  if (!takes_words())
    return out.splat(cast(out, out.load(out.at(address, out.number(pass), a_), a_), a_, c_, 1), lanes);
  Reg word = out.constant(0, u32);
  if (address.value != nullptr) {
    const int64_t bytes = rows * bytes_of(a_);
    LLVMTypeRef bits = LLVMIntTypeInContext(LLVMGetTypeContext(word.type()), 8 * bytes);
    word = out.reg(LLVMBuildZExtOrBitCast(out.builder(), convert(LLVMBitCast, out.load(address, u8, bytes), bits),
                                          word.type(), ""));
  }
  word = out.splat(word, lanes);
  // Frozen, or LLVM would flip the word before spreading it, and so take it through a general register.
  return moves_left_ ? binary(LLVMXor, out.reg(LLVMBuildFreeze(out.builder(), word, "")), 0x80808080) : word;
}

Reg Step::add(const Emitter& out, Reg sum, Reg left, Reg right, int64_t lanes) const {
  if (!takes_words())
    return is_float(c_) ? arithmetic(out, ir::Opcode::fma, c_, {left, right, sum}) : sum + left * right;
  const Reg without_signs = a_ == u8 ? left : right, with_signs = a_ == u8 ? right : left;
  if (dots_ == Dots::avx2) return add_pairs(out, sum, pair_sums(out, without_signs, with_signs, lanes), lanes);
  if (out.machine().emulates_dots) return emulated_dot(out, sum, left, a_, right, b_, lanes);
  if (dots_ == Dots::vnni)
    return out.intrinsic(fmt::format("llvm.x86.avx512.vpdpbusd.{}", 32 * lanes), {}, {sum, without_signs, with_signs});
  if (dots_ == Dots::arm)
    return out.intrinsic(b_ == i8 ? "llvm.aarch64.neon.sdot" : "llvm.aarch64.neon.udot",
                         {sum.type(), out.type_of(u8, 4 * lanes)},
                         {sum, as(out, right, u8, 4 * lanes), as(out, left, u8, 4 * lanes)});
  LLVMTypeRef halves = LLVMVectorType(LLVMBFloatTypeInContext(LLVMGetTypeContext(sum.type())), 2 * lanes);
  return out.intrinsic(fmt::format("llvm.x86.avx512bf16.dpbf16ps.{}", 32 * lanes), {},
                       {sum, convert(LLVMBitCast, left, halves), convert(LLVMBitCast, right, halves)});
}

}  // namespace tegula::cpu
