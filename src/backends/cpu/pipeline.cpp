#include "backends/cpu/pipeline.hpp"

#include <llvm-c/Core.h>

#include <algorithm>
#include <cctype>
#include "backends/cpu/codegen/phase.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace tegula::cpu {
namespace {

constexpr std::string_view pipeline[] = {
    "inline-calls",     //
    "vectorise-loops",  //
    "lower-items",      //
    "finish-async",     //
    "lower-views",      //
    "widen-halves",     //
    "simplify",         //
    "contract",         //
    "expand-maths",     //
    "simplify",         //
    "hoist-scalars",
};

}  // namespace

std::span<const std::string_view> pass_list() { return pipeline; }

Context new_context() { return {LLVMContextCreate(), LLVMContextDispose}; }

ir::Module lowered_for(const ir::Module& module, const Machine& machine) {
  ir::Module lowered = ir::clone(module);
  passes::run(lowered, pipeline, machine.target());
  return lowered;
}

std::string symbol_prefix(const ir::Module& module, const Machine& machine) {
  if (machine.debug_level == 0) return {};
  std::string prefix = module.kernel.name + '_';
  std::ranges::replace_if(prefix, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  return prefix;
}

Generated emit_kernel(LLVMModuleRef target, const Machine& machine, const ir::Module& lowered) {
  Generated generated;
  const Shape areas = emit_functions(target, machine, lowered);
  for (const auto& op : lowered.kernel.body->ops) {
    if (op->code != ir::Opcode::phase) continue;
    const int64_t bytes = emit_phase(target, machine, lowered, *op,
                                     phase_symbol(generated.phases.size(), symbol_prefix(lowered, machine)), areas);
    const GangShape gang = op->attributes.empty() ? GangShape() : GangShape{op->attributes[0], op->attributes[1]};
    generated.phases.push_back(gang);
    generated.workspace_bytes = std::max(generated.workspace_bytes, bytes * std::max<int64_t>(gang.tasks(), 1));
  }
  return generated;
}

Generated generate(const ir::Module& module, const Machine& machine, Output output) {
  const Context context = new_context();
  LLVMModuleRef target = LLVMModuleCreateWithNameInContext("kernel", context.get());
  Generated generated = emit_kernel(target, machine, lowered_for(module, machine));
  generated.bytes = translate(target, machine, output);
  return generated;
}

std::string emit_llvm(const ir::Module& module, const Options& options) {
  return generate(module, Machine(options), Output::llvm).bytes;
}

std::string emit_assembly(const ir::Module& module, const Options& options) {
  return generate(module, Machine(options), Output::assembly).bytes;
}

}  // namespace tegula::cpu
