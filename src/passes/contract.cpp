// Needs no dead code, which would count as a use. Afterwards an f32 or f64 product whose only use is a sum or a
// difference in the same block is part of an fma; of two such products, the first operand's. The kernel's top-level
// scalars stay as they are, because the host evaluates them too and must get the same values. So does
// all of a module that forbids contraction.

#include <unordered_map>
#include <unordered_set>

#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace tegula::passes {
namespace {

using ir::Opcode;

class Contractor : public ir::Rewriter {
 public:
  explicit Contractor(const ir::Module& module) {
    for (const ir::Function& function : module.functions) find_products(*function.body, nullptr);
    find_products(*module.kernel.body, module.kernel.body.get());
  }

 private:
  void find_products(const ir::Block& body, const ir::Block* left_alone) {
    std::unordered_map<const ir::Value*, int> uses;
    ir::walk(body, [&](const ir::Op& op) {
      for (const ir::Value* operand : op.operands) ++uses[operand];
    });
    ir::walk(body, [&](const ir::Op& op) {
      if ((op.code != Opcode::add && op.code != Opcode::sub) || op.block == left_alone) return;
      if (op.result()->dtype() != f32 && op.result()->dtype() != f64) return;
      for (const ir::Value* operand : op.operands) {
        if (!operand->is(Opcode::mul) || operand->block != op.block || uses.at(operand) != 1) continue;
        products_.insert(operand->op);
        return;
      }
    });
  }

  void rewrite(const ir::Op& op) override {
    if (products_.contains(&op)) return;
    for (size_t side = 0; side < op.operands.size(); ++side) {
      const ir::Op* product = op.operands[side]->op;
      if (!products_.contains(product)) continue;
      ir::Values operands = mapped(product->operands);
      operands.push_back(mapped(op.operands[1 - side]));
      if (op.code == Opcode::sub) {
        ir::Value*& subtracted = side == 0 ? operands[2] : operands[0];
        subtracted = builder().op(Opcode::neg, {subtracted});
      }
      return map(op.result(), builder().op(Opcode::fma, operands));
    }
    copy(op);
  }

  std::unordered_set<const ir::Op*> products_;
};

}  // namespace

void contract(ir::Module& module) {
  if (module.contracts) Contractor(module).run(module);
}

}  // namespace tegula::passes
