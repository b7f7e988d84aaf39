// Needs nothing, but spots a constant exponent best after simplify. Afterwards there is no op of the maths family,
// but for the f32 exp on a GPU, whose own is as exact and much faster.
// Each has become element-wise ops of its own shape; within a phase, sin and cos also branch on whether any angle is
// large. The expansions count on every rounding being where they put it, so nothing may contract or reassociate them.
// docs/reference/maths.md gives the errors.

#include "ir/rewriter.hpp"
#include "passes/maths/functions.hpp"
#include "passes/passes.hpp"

namespace tegula::passes {
namespace {

using ir::Opcode;
using maths::Term;

class MathsExpander : public ir::Rewriter {
 public:
  MathsExpander(const ir::Block& top_level, bool keeps_exp, bool is_rough)
      : top_level_(&top_level), keeps_exp_(keeps_exp), is_rough_(keeps_exp && is_rough) {}

 private:
  void rewrite(const ir::Op& op) override {
    if (op.info().family != ir::Family::maths) return copy(op);
    if (keeps_exp_ && op.code == Opcode::exp && op.result()->dtype() == f32) return copy(op);
    map(op.result(), expand(op).cast(op.result()->dtype()).value());
  }

  Term operand(const ir::Op& op, size_t index) const {
    const Term term(builder(), mapped(op.operands[index]));
    return is_half(term.dtype()) ? term.cast(f32) : term;
  }

  Term expand(const ir::Op& op) const {
    const Term x = operand(op, 0);
    const bool may_branch = op.block != top_level_;
    const bool is_rough = is_rough_ && x.dtype() == f32;
    switch (op.code) {
      case Opcode::rsqrt: return 1 / sqrt(x);
      case Opcode::exp: return maths::exp(x);
      case Opcode::log: return maths::log(x);
      case Opcode::log2: return maths::log2(x);
      case Opcode::log10: return maths::log10(x);
      case Opcode::pow: return maths::pow(x, operand(op, 1));
      case Opcode::sin: return maths::sin(x, may_branch);
      case Opcode::cos: return maths::cos(x, may_branch);
      case Opcode::tanh: return is_rough ? maths::rough_tanh(x) : maths::tanh(x);
      case Opcode::erf: return maths::erf(x);
      case Opcode::sigmoid: return is_rough ? maths::rough_sigmoid(x) : maths::sigmoid(x);
      case Opcode::gelu: return is_rough ? maths::rough_gelu(x) : maths::gelu(x);
      default: fail(ErrorKind::internal, op.location, "{} has no expansion", op.info().name);
    }
  }

  const ir::Block* top_level_;
  bool keeps_exp_, is_rough_;
};

}  // namespace

void expand_maths(ir::Module& module, const Target& target) {
  MathsExpander(*module.kernel.body, target.kind == DeviceKind::gpu, module.is_rough).run(module);
}

}  // namespace tegula::passes
