// Needs nothing. Afterwards f16 and bf16 tiles are only moved, selected, reinterpreted, added to memory, and cast to or
// from f32. Every other op on them is done in f32 and rounded back at once, so no result changes. Products
// keep their 16-bit factors on a GPU, and where a processor has an instruction for them.

#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace tegula::passes {
namespace {

using ir::Family;
using ir::Opcode;

bool computes(const ir::Op& op) {
  if (op.code == Opcode::select || op.code == Opcode::bitcast) return false;
  return ir::is_elementwise(op.code) || op.info().family == Family::reduce || op.code == Opcode::mma;
}

class HalfWidener : public ir::Rewriter {
 public:
  explicit HalfWidener(const Target& target) : target_(target) {}

 private:
  void rewrite(const ir::Op& op) override {
    if (!computes(op) || !(is_half(op.operands[0]->dtype()) || is_half(op.result()->dtype()))) return copy(op);
    ir::Values operands = mapped(op.operands);
    for (ir::Value*& operand :
         std::span(operands).subspan(op.code == Opcode::mma && keeps(operands[0]->dtype()) ? 2 : 0))
      if (is_half(operand->dtype()) || op.code == Opcode::cast) operand = builder().cast(operand, f32);
    ir::Value* wide = op.code == Opcode::cast ? operands[0] : builder().op(op.code, operands, op.attributes);
    map(op.result(), builder().cast(wide, op.result()->dtype()));
  }

  bool keeps(DType factor) const {
    return target_.kind == DeviceKind::gpu || (target_.kind == DeviceKind::cpu && target_.has_matrix_unit(factor));
  }

  const Target& target_;
};

}  // namespace

void widen_halves(ir::Module& module, const Target& target) { HalfWidener(target).run(module); }

}  // namespace tegula::passes
