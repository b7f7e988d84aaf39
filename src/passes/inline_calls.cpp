// Needs nothing. Guarantees that the only functions, and the only calls, are those that are not to be inlined.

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
    if (op.code != Opcode::call || module_.function_named(op.text)->depth > 0) return copy(op);
    const Values results = splice(*module_.function_named(op.text)->body, mapped(op.operands));
    if (!results.empty()) map(op.result(), results[0]);
  }

  const Module& module_;
};

}  // namespace

void inline_calls(Module& module) {
  for (Function& function : module.functions)
    if (function.depth > 0) Inliner(module).run(function);
  Inliner(module).run(module.kernel);
  std::erase_if(module.functions, [](const Function& function) { return function.depth == 0; });
}

}  // namespace tegula::passes
