// Needs nothing. Guarantees that the module has no calls and no functions.

#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace tegula::passes {
namespace {

using namespace ir;

class Inliner : public Rewriter {
 public:
  explicit Inliner(const Module& module) : module_(module) {}

 private:
  void rewrite(const Op& op) override {
    if (op.code != Opcode::call) return copy(op);
    const Values results = splice(*module_.function_named(op.text)->body, mapped(op.operands));
    if (!results.empty()) map(op.result(), results[0]);
  }

  const Module& module_;
};

}  // namespace

void inline_calls(Module& module) {
  Inliner(module).run(module.kernel);
  module.functions.clear();
}

}  // namespace tegula::passes
