// Needs nothing. Guarantees the same results from fewer ops: all that SimplifyingBuilder does, no branch on a constant,
// no loop known to run once or never, and no dead code.

#include "ir/rewriter.hpp"
#include "ir/scalar.hpp"
#include "passes/passes.hpp"
#include "passes/simplifying_builder.hpp"

namespace tegula::passes {
namespace {

using namespace ir;

class Simplifier : public Rewriter {
  std::unique_ptr<Builder> make_builder(Block& body) override { return std::make_unique<SimplifyingBuilder>(body); }

  // Hoisting could take the use of a pending value ahead of its wait.
  void rewrite_body(const Block& body, const Values& parameters) override {
    static_cast<SimplifyingBuilder&>(builder()).hoists = !holds(body, gives_pending_values);
    Rewriter::rewrite_body(body, parameters);
  }

  void rewrite(const Op& op) override {
    const Values operands = mapped(op.operands);
    const auto known = [&](size_t index) { return uniform_constant(operands[index]); };
    if (op.code == Opcode::check && known(0) == 1) return;
    if (op.code == Opcode::branch)
      if (const auto condition = known(0)) return replace(op, splice(op.region(*condition != 0 ? 0 : 1), {}));
    if (op.code == Opcode::loop) {
      const auto begin = known(0), end = known(1), step = known(2);
      if (begin && end && step && trip_count(*begin, *end, *step) <= 1) {
        Values carried(operands.begin() + 3, operands.end());
        if (trip_count(*begin, *end, *step) == 0) return replace(op, carried);
        carried.insert(carried.begin(), operands[0]);
        return replace(op, splice(op.region(), carried));
      }
    }
    copy(op);
  }

  void replace(const Op& op, const Values& results) {
    for (size_t index = 0; index < results.size(); ++index) map(op.result(index), results[index]);
  }
};

}  // namespace

void simplify(Module& module) {
  Simplifier().run(module);
  remove_dead_code(module);
}

}  // namespace tegula::passes
