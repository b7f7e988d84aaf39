#include "backends/gpu/pipeline.hpp"

#include <algorithm>

#include "backends/gpu/codegen/phase.hpp"
#include "backends/gpu/codegen/uses.hpp"
#include "backends/gpu/matmul/pipelining.hpp"
#include "backends/gpu/obstacle.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace tegula::gpu {
namespace {

bool writes_only_halves(const ir::Module& module) {
  return std::ranges::all_of(module.kernel.body->arguments, [&](const auto& parameter) {
    return !parameter->type.is_view() || is_half(parameter->dtype()) || is_only_read(module, parameter.get());
  });
}

void refuse_f64(const ir::Module& module) {
  ir::walk(*module.kernel.body, [](const ir::Op& op) {
    if (std::ranges::any_of(op.results, [](const auto& result) { return result->dtype() == f64; }))
      fail(ErrorKind::device, op.location, "this device has no f64, which the kernel uses");
  });
}

Location first_mma(const ir::Module& module) {
  Location location;
  const auto look = [&](const ir::Op& op) {
    if (op.code == ir::Opcode::mma && location.line == 0) location = op.location;
  };
  ir::walk(*module.kernel.body, look);
  for (const ir::Function& function : module.functions) ir::walk(*function.body, look);
  return location;
}

ir::Module lower(const ir::Module& traced, const Dialect& dialect, Copies copies) {
  ir::Module module = ir::clone(traced);
  const auto run = [&](std::initializer_list<std::string_view> names) { passes::run(module, names, dialect.target()); };
  run({"inline-calls", "vectorise-loops", "lower-items", "finish-async"});
  module.is_rough &= writes_only_halves(module);
  pipeline_operands(module, dialect, copies);
  passes::inspect_after("pipeline-operands", module);
  run({"lower-views", "widen-halves", "simplify", "contract", "expand-maths", "simplify"});
  if (!dialect.has_f64) refuse_f64(module);
  return module;
}

Program print(const ir::Module& lowered, const Dialect& dialect) {
  Source out(dialect);
  Program program;
  program.arguments = arguments_of(lowered);
  for (const auto& op : lowered.kernel.body->ops)
    if (op->code == ir::Opcode::phase) emit_phase(out, lowered, *op, program);
  program.code = dialect.prelude(lowered.is_rough) + out.definitions() + program.code;
  return program;
}

}  // namespace

// Only the generator knows all that a kernel keeps in shared memory, and so whether a kind of copy can be used.
Program generate(const ir::Module& module, const Dialect& dialect, ir::Remarks* remarks) {
  for (const Copies copies : {Copies::tma, Copies::asynchronous}) {
    if (copies == Copies::tma ? !dialect.has_warpgroups() : !dialect.has_tensor_cores()) continue;
    try {
      return print(lower(module, dialect, copies), dialect);
    } catch (const Obstacle& obstacle) {
      const std::string_view way = copies == Copies::tma ? "TMA loads" : "asynchronous copies";
      if (remarks != nullptr) remarks->push_back({first_mma(module), fmt::format("no {}: {}", way, obstacle.what())});
    }
  }
  return print(lower(module, dialect, Copies::plain), dialect);
}

}  // namespace tegula::gpu
