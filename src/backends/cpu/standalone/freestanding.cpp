#include "backends/cpu/standalone/freestanding.hpp"

#include <array>
#include <cmath>
#include <utility>

namespace tegula::cpu {
namespace {

// Whole vectors, of which the last may overlap the one before. A shorter run takes two of the widest that it holds.
LLVMValueRef copy_function(LLVMModuleRef module, const Machine& machine) {
  const Emitter out(module, machine, "copy_bytes", "ppi", false);
  const Reg bytes = out.parameter(2);
  const int64_t widest = 4 * machine.lanes;
  for (int64_t width = widest; width > 0; width /= 2) {
    const auto move = [&](Reg offset) {
      out.store(out.at(out.parameter(0), offset, u8), out.load(out.at(out.parameter(1), offset, u8), u8, width), u8);
    };
    out.return_if(bytes >= width, [&] {
      if (width == widest) out.loop(out.number(0), bytes - width, width, move);
      else move(out.number(0));
      move(bytes - width);
    });
  }
  return out.function();
}

// ---- For x86-64 processors from before AVX2, and Atoms

// The instructions' stand-ins, for vectors of one length and one type of float.
class Floats {
 public:
  Floats(const Emitter& out, Reg like)
      : out_(out), lanes_(LLVMGetTypeKind(like.type()) == LLVMVectorTypeKind ? LLVMGetVectorSize(like.type()) : 1) {
    type_ = like.type() == out.type_of(f64, lanes_) ? f64 : f32;
  }

  static Reg add(Reg a, Reg b) { return binary(LLVMFAdd, a, b); }
  static Reg subtract(Reg a, Reg b) { return binary(LLVMFSub, a, b); }
  static Reg multiply(Reg a, Reg b) { return binary(LLVMFMul, a, b); }

  // The product is exact, as the maths functions need. The sum is rounded twice.
  Reg fused(Reg a, Reg b, Reg c) const {
    const auto wide = [&](Reg x) { return convert(LLVMFPExt, x, out_.type_of(f64, lanes_)); };
    const Reg product = multiply(wide(a), wide(b)), sum = add(product, wide(c));
    if (type_ == f32) return convert(LLVMFPTrunc, sum, a.type());
    const auto halves = [&](Reg x) {
      const Reg high = as(binary(LLVMAnd, as(x, u64) + (1 << 26), -(1 << 27)), f64);
      return std::array{high, subtract(x, high)};
    };
    Reg lost = subtract(number(0), product);
    for (const Reg x : halves(a))
      for (const Reg y : halves(b)) lost = add(lost, multiply(x, y));
    const Reg part = subtract(sum, product);
    lost = add(lost, add(subtract(product, subtract(sum, part)), subtract(c, part)));
    const Reg is_finite = compare(LLVMRealOLT, magnitude(lost), number(INFINITY));
    return select(both(is_finite, compare(LLVMRealONE, lost, number(0))), add(sum, lost), sum);
  }

  // To the nearest whole number, then one back if that went against the direction.
  Reg rounded(Reg x, int direction) const {
    const Reg limit = number(type_ == f32 ? 0x1p23 : 0x1p52);
    Reg whole = with_sign(subtract(add(magnitude(x), limit), limit), x);
    if (direction != 0)
      whole =
          select(compare(direction < 0 ? LLVMRealOGT : LLVMRealOLT, whole, x), add(whole, number(direction)), whole);
    return select(compare(LLVMRealOLT, magnitude(x), limit), with_sign(whole, x), x);
  }

  Reg widened(Reg half) const {
    const Reg bits = convert(LLVMZExt, as(half, u16), out_.type_of(u32, lanes_));
    const Reg moved = binary(LLVMShl, binary(LLVMAnd, bits, 0x7fff), 13);
    const Reg size = select(moved < 0x0f800000, as(multiply(as(moved, f32), number(0x1p112)), u32), moved + 0x70000000);
    return as(size + binary(LLVMShl, binary(LLVMAnd, bits, 0x8000), 16), f32);
  }

  // Adding a half leaves a subnormal result's bits at the end of the sum's.
  Reg narrowed(Reg x) const {
    const Reg size = as(magnitude(x), u32), is_odd = binary(LLVMAnd, binary(LLVMLShr, size, 13), 1);
    const Reg normal = least(binary(LLVMLShr, size - 0x38000000 + 0xfff + is_odd, 13), 0x7c00);
    const Reg finite = select(size < 0x38800000, as(add(magnitude(x), number(0.5)), u32) - 0x3f000000, normal);
    const Reg bits = select(size < 0x7f800001, finite, 0x7e00) + binary(LLVMLShr, as(x, u32) - size, 16);
    return convert(LLVMBitCast, convert(LLVMTrunc, bits, out_.type_of(u16, lanes_)), out_.half_type(lanes_));
  }

  LLVMTypeRef half_type() const { return out_.half_type(lanes_); }

 private:
  Reg number(double value) const { return out_.constant(float_word(value, type_), type_, lanes_); }
  Reg as(Reg x, DType type) const { return convert(LLVMBitCast, x, out_.type_of(type, lanes_)); }
  Reg magnitude(Reg x) const { return out_.intrinsic("llvm.fabs", {x.type()}, {x}); }
  Reg with_sign(Reg x, Reg of) const { return out_.intrinsic("llvm.copysign", {x.type()}, {x, of}); }

  const Emitter& out_;
  int64_t lanes_;
  DType type_;
};

std::string_view name_of(LLVMValueRef value) {
  size_t length = 0;
  const char* name = LLVMGetValueName2(value, &length);
  return {name, length};
}

class Replacer {
 public:
  explicit Replacer(const Emitter& out)
      : out_(out),
        copy_(copy_function(LLVMGetGlobalParent(out.function()), out.machine())),
        lacks_fma_(lacks("fma")),
        lacks_rounding_(lacks("sse4.1")),
        lacks_halves_(lacks("f16c")) {}

  void visit(LLVMValueRef instruction, std::string_view function) const {
    LLVMPositionBuilderBefore(out_.builder(), instruction);
    const std::string_view callee =
        LLVMIsACallInst(instruction) != nullptr ? name_of(LLVMGetCalledValue(instruction)) : "";
    const auto operand = [&](unsigned index) { return out_.reg(LLVMGetOperand(instruction, index)); };
    const auto replace = [&](Reg value) {
      LLVMReplaceAllUsesWith(instruction, value);
      LLVMInstructionEraseFromParent(instruction);
    };
    if (callee.starts_with("llvm.memcpy.")) {
      out_.call(copy_, {operand(0), operand(1), operand(2)});
      return LLVMInstructionEraseFromParent(instruction);
    }
    const Floats floats(out_, out_.reg(instruction));
    if (lacks_fma_ && callee.starts_with("llvm.fma."))
      return replace(function.starts_with("mma_") ? Floats::add(Floats::multiply(operand(0), operand(1)), operand(2))
                                                  : floats.fused(operand(0), operand(1), operand(2)));
    for (int direction = -1; const std::string_view name : {"llvm.floor.", "llvm.roundeven.", "llvm.ceil."}) {
      if (lacks_rounding_ && callee.starts_with(name)) return replace(floats.rounded(operand(0), direction));
      ++direction;
    }
    if (lacks_halves_ && LLVMIsAFPExtInst(instruction) != nullptr && operand(0).type() == floats.half_type())
      return replace(floats.widened(operand(0)));
    if (lacks_halves_ && LLVMIsAFPTruncInst(instruction) != nullptr && LLVMTypeOf(instruction) == floats.half_type())
      replace(floats.narrowed(operand(0)));
  }

 private:
  bool lacks(std::string_view feature) const {
    return out_.machine().is_x86() && !has_feature(out_.machine(), feature);
  }

  const Emitter& out_;
  LLVMValueRef copy_;
  bool lacks_fma_, lacks_rounding_, lacks_halves_;
};

}  // namespace

void make_freestanding(LLVMModuleRef module, const Machine& machine) {
  const Emitter out(module, machine, "unused", "", false);  // it writes in the other functions
  LLVMBasicBlockRef own_block = LLVMGetInsertBlock(out.builder());
  const Replacer replacer(out);
  for (LLVMValueRef function = LLVMGetFirstFunction(module); function != nullptr;
       function = LLVMGetNextFunction(function))
    for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function); block != nullptr;
         block = LLVMGetNextBasicBlock(block))
      for (LLVMValueRef next = LLVMGetFirstInstruction(block); next != nullptr;)
        replacer.visit(std::exchange(next, LLVMGetNextInstruction(next)), name_of(function));
  LLVMPositionBuilderAtEnd(out.builder(), own_block);
}

}  // namespace tegula::cpu
