#include "backends/cpu/codegen/arithmetic.hpp"

#include <cmath>

namespace tegula::cpu {
namespace {

using ir::Opcode;

Reg call(const Emitter& out, std::string_view name, const Regs& operands) {
  return out.intrinsic(name, {operands[0].type()}, operands);
}

// The first select is one instruction on x86, and keeps a NaN in `a`. The second folds away if `b` is a constant.
Reg float_extreme(bool greater, Reg a, Reg b) {
  const Reg chosen = select(compare(greater ? LLVMRealOGT : LLVMRealOLT, b, a), b, a);
  return select(compare(LLVMRealUNO, b, b), b, chosen);
}

Reg on_floats(const Emitter& out, Opcode code, const Regs& operands) {
  const Reg a = operands[0], b = operands.back();
  switch (code) {
    case Opcode::neg: return out.reg(LLVMBuildFNeg(out.builder(), a, ""));
    case Opcode::abs: return call(out, "llvm.fabs", operands);
    case Opcode::floor: return call(out, "llvm.floor", operands);
    case Opcode::ceil: return call(out, "llvm.ceil", operands);
    case Opcode::round: return call(out, "llvm.roundeven", operands);
    case Opcode::sqrt: return call(out, "llvm.sqrt", operands);
    case Opcode::fma: return call(out, "llvm.fma", operands);
    case Opcode::add: return binary(LLVMFAdd, a, b);
    case Opcode::sub: return binary(LLVMFSub, a, b);
    case Opcode::mul: return binary(LLVMFMul, a, b);
    case Opcode::div: return binary(LLVMFDiv, a, b);
    case Opcode::min: return float_extreme(false, a, b);
    case Opcode::max: return float_extreme(true, a, b);
    case Opcode::eq: return compare(LLVMRealOEQ, a, b);
    case Opcode::ne: return compare(LLVMRealUNE, a, b);
    case Opcode::lt: return compare(LLVMRealOLT, a, b);
    case Opcode::le: return compare(LLVMRealOLE, a, b);
    default: fail(ErrorKind::internal, "the cpu back end got {} on floats", ir::info(code).name);
  }
}

// The processor traps on a divisor of 0, and on the lowest number over -1.
Reg divide(bool remainder, bool signs, Reg a, Reg b) {
  const Reg zero = RegOrNumber(0).like(a), by_zero = equal(b, 0);
  const Reg special = signs ? binary(LLVMOr, by_zero, equal(b, -1)) : by_zero;
  const Reg safe = select(special, RegOrNumber(1).like(a), b);
  if (remainder) return binary(signs ? LLVMSRem : LLVMURem, a, safe);
  return select(special, select(by_zero, zero, zero - a), binary(signs ? LLVMSDiv : LLVMUDiv, a, safe));
}

Reg on_integers(const Emitter& out, Opcode code, DType type, const Regs& operands) {
  const Reg a = operands[0], b = operands.back();
  const bool signs = is_signed(type);
  const int64_t bits = 8 * bytes_of(type);
  switch (code) {
    case Opcode::neg: return RegOrNumber(0).like(a) - a;
    case Opcode::abs: return signs ? call(out, "llvm.abs", {a, out.truth(false)}) : a;
    case Opcode::bit_not: return !a;
    case Opcode::add: return a + b;
    case Opcode::sub: return a - b;
    case Opcode::mul: return a * b;
    case Opcode::div: return divide(false, signs, a, b);
    case Opcode::rem: return divide(true, signs, a, b);
    case Opcode::min: return select(compare(signs ? LLVMIntSLT : LLVMIntULT, a, b), a, b);
    case Opcode::max: return select(compare(signs ? LLVMIntSGT : LLVMIntUGT, a, b), a, b);
    case Opcode::bit_and: return binary(LLVMAnd, a, b);
    case Opcode::bit_or: return binary(LLVMOr, a, b);
    case Opcode::bit_xor: return binary(LLVMXor, a, b);
    case Opcode::shl: return select(compare(LLVMIntULT, b, bits), binary(LLVMShl, a, b), 0);
    case Opcode::shr:
      if (signs) return binary(LLVMAShr, a, select(compare(LLVMIntULT, b, bits), b, bits - 1));
      return select(compare(LLVMIntULT, b, bits), binary(LLVMLShr, a, b), 0);
    case Opcode::eq: return equal(a, b);
    case Opcode::ne: return compare(LLVMIntNE, a, b);
    case Opcode::lt: return compare(signs ? LLVMIntSLT : LLVMIntULT, a, b);
    case Opcode::le: return compare(signs ? LLVMIntSLE : LLVMIntULE, a, b);
    default: fail(ErrorKind::internal, "the cpu back end got {} on integers", ir::info(code).name);
  }
}

Reg widen_half(const Emitter& out, Reg bits, DType from, int64_t lanes) {
  LLVMTypeRef single = out.type_of(f32, lanes);
  // Without the fence LLVM narrows what follows back to f16, which most processors do one element at a time.
  if (from == f16)
    return call(out, "llvm.arithmetic.fence",
                {convert(LLVMFPExt, convert(LLVMBitCast, bits, out.half_type(lanes)), single)});
  return convert(LLVMBitCast, binary(LLVMShl, convert(LLVMZExt, bits, out.type_of(u32, lanes)), 16), single);
}

Reg narrow_to_half(const Emitter& out, Reg single, DType to, int64_t lanes) {
  LLVMTypeRef half = out.type_of(to, lanes);
  if (to == f16) return convert(LLVMBitCast, convert(LLVMFPTrunc, single, out.half_type(lanes)), half);
  const Reg bits = convert(LLVMBitCast, single, out.type_of(u32, lanes));
  const Reg rounded = bits + 0x7fff + binary(LLVMAnd, binary(LLVMLShr, bits, 16), 1);
  const Reg kept = select(compare(LLVMRealUNO, single, single), binary(LLVMOr, bits, 0x400000), rounded);
  return convert(LLVMTrunc, binary(LLVMLShr, kept, 16), half);
}

// LLVM's own saturating conversion is not vectorised on x86.
Reg saturate(const Emitter& out, Reg value, DType from, DType to, int64_t lanes) {
  if (size_of(to) <= 2) {
    // Every bound is exact, so the value is clamped first. A NaN fails each comparison.
    const auto bound = [&](Word word) {
      return out.constant(float_word(static_cast<double>(word), from), from, lanes);
    };
    if (is_signed(to)) value = select(compare(LLVMRealORD, value, value), value, bound(0));
    value = select(compare(LLVMRealOGT, value, bound(lowest(to))), value, bound(lowest(to)));
    value = select(compare(LLVMRealOLT, value, bound(highest(to))), value, bound(highest(to)));
    const Reg whole = out.reg(LLVMBuildFreeze(out.builder(), convert(LLVMFPToSI, value, out.type_of(i32, lanes)), ""));
    return convert(LLVMTrunc, whole, out.type_of(to, lanes));
  }
  const double beyond = std::ldexp(1.0, static_cast<int>(8 * size_of(to)) - (is_signed(to) ? 1 : 0));
  const Reg top = out.constant(float_word(beyond, from), from, lanes);
  const Reg bottom = out.constant(float_word(is_signed(to) ? -beyond : 0, from), from, lanes);
  Reg result = convert(is_signed(to) ? LLVMFPToSI : LLVMFPToUI, value, out.type_of(to, lanes));
  result = select(compare(LLVMRealOGE, value, top), out.constant(highest(to), to, lanes), result);
  result = select(compare(LLVMRealOLE, value, bottom), out.constant(lowest(to), to, lanes), result);
  return select(compare(LLVMRealORD, value, value), result, 0);
}

// On AArch64 LLVM converts a vector of 64-bit integers to f32 through f64, which rounds twice. Folding the bits that
// f64 would drop into the next one up makes its step exact, and leaves the f32 as it should be.
Reg exact_in_double(Reg value, DType type) {
  constexpr int64_t exact_limit = int64_t{1} << 53, dropped = 0x7ff;
  const Reg folded = binary(LLVMAnd, binary(LLVMOr, value, binary(LLVMAnd, value, dropped) + dropped), ~dropped);
  const int64_t bias = is_signed(type) ? exact_limit : 0;
  return select(compare(LLVMIntULE, binary(LLVMAdd, value, bias), exact_limit + bias), value, folded);
}

}  // namespace

Reg arithmetic(const Emitter& out, Opcode code, DType type, const Regs& operands) {
  if (code == Opcode::select) return select(operands[0], operands[1], operands[2]);
  if (is_half(type)) fail(ErrorKind::internal, "the cpu back end got {} on {}", ir::info(code).name, type);
  return is_float(type) ? on_floats(out, code, operands) : on_integers(out, code, type, operands);
}

Reg cast(const Emitter& out, Reg value, DType from, DType to, int64_t lanes) {
  if (from == to) return value;
  if (is_half(from)) return cast(out, widen_half(out, value, from, lanes), f32, to, lanes);
  if (is_half(to)) return narrow_to_half(out, cast(out, value, from, f32, lanes), to, lanes);
  if (to == boolean) return arithmetic(out, Opcode::ne, from, {value, out.constant(0, from, lanes)});
  LLVMTypeRef type = out.type_of(to, lanes);
  if (is_float(from) && is_float(to)) return convert(to == f64 ? LLVMFPExt : LLVMFPTrunc, value, type);
  if (is_float(from)) return saturate(out, value, from, to, lanes);
  if (to == f32 && size_of(from) == 8) value = exact_in_double(value, from);
  if (is_float(to)) return convert(is_signed(from) ? LLVMSIToFP : LLVMUIToFP, value, type);
  return out.reg(LLVMBuildIntCast2(out.builder(), value, type, is_signed(from) ? 1 : 0, ""));
}

}  // namespace tegula::cpu
