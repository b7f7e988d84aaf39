#include "backends/gpu/pipeline.hpp"

#include <algorithm>
#include <cctype>

#include "backends/gpu/codegen/phase.hpp"
#include "backends/gpu/codegen/uses.hpp"
#include "backends/gpu/matmul/mma.hpp"
#include "backends/gpu/matmul/pipelining.hpp"
#include "backends/gpu/obstacle.hpp"
#include "backends/gpu/passes/kernel_passes.hpp"
#include "backends/gpu/prepare.hpp"
#include "backends/gpu/printer.hpp"
#include "base/settings.hpp"
#include "ir/rewriter.hpp"
#include "passes/facts.hpp"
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

bool multiplies_halves(const ir::Module& module) {
  return passes::holds(*module.kernel.body,
                       [](const ir::Op& op) { return op.code == ir::Opcode::mma && is_half(op.operands[0]->dtype()); });
}

// For profilers. The prefix keeps it apart from the language's own names, and a user's text cannot become code.
std::string symbol_for(std::string_view name) {
  constexpr size_t longest = 100;
  std::string symbol = "tg_";
  for (const unsigned char letter : name.substr(0, longest))
    symbol += letter < 128 && std::isalnum(letter) != 0 ? char(letter) : '_';
  return symbol;
}

void run(ir::Module& module, const Dialect& dialect, std::initializer_list<std::string_view> names) {
  passes::run(module, names, dialect.target());
}

// All that does not depend on how operands are copied.
ir::Module prepared(const ir::Module& traced, const Dialect& dialect) {
  ir::Module module = ir::clone(traced);
  run(module, dialect, {"inline-calls", "vectorise-loops", "lower-items", "finish-async"});
  use_fixed_numbers(module);
  run(module, dialect, {"simplify"});
  share_loads(module);
  run(module, dialect, {"simplify"});
  module.is_rough &= writes_only_halves(module) || multiplies_halves(module);
  return module;
}

ir::Module lowered(const ir::Module& from, const Dialect& dialect, Copies copies) {
  ir::Module module = ir::clone(from);
  pipeline_operands(module, dialect, copies);
  passes::inspect_after("pipeline-operands", module);
  run(module, dialect, {"lower-views"});
  use_fixed_numbers(module);
  run(module, dialect, {"widen-halves", "simplify", "contract", "expand-maths", "simplify"});
  hoist_vectors(module);
  passes::inspect_after("hoist-vectors", module);
  if (!dialect.has_f64) refuse_f64(module);
  return module;
}

// On the GPU-level IR.
constexpr std::pair<std::string_view, void (*)(Kernel&, const Dialect&)> kernel_passes[] = {
    {"release-slots", release_slots},   {"await-mmas", await_mmas}, {"join-rings", join_rings},
    {"place-barriers", place_barriers}, {"take-turns", take_turns}, {"read-weights-early", read_weights_early},
    {"suit-pocl", suit_pocl},
};

Program program_of(const ir::Module& module, const Dialect& dialect) {
  static const bool dumps = environment_flag("TEGULA_DUMP_IR");
  Source out(dialect);
  Program program;
  program.name = symbol_for(module.kernel.name);
  program.arguments = arguments_of(module);
  for (const auto& op : module.kernel.body->ops) {
    if (op->code != ir::Opcode::phase) continue;
    Kernel kernel = lower_phase(out, module, *op, program);
    for (const auto& [name, pass] : kernel_passes) {
      pass(kernel, dialect);
      if (dumps) fmt::print(stderr, "// after {}\n{}\n", name, outline(kernel));
    }
    program.code += print(kernel, dialect);
  }
  program.code = dialect.prelude(module.is_rough) + out.definitions() + program.code;
  return program;
}

void remark_on_tensor_cores(const ir::Module& module, const Dialect& dialect, ir::Remarks& remarks) {
  ir::walk(*module.kernel.body, [&](const ir::Op& op) {
    if (op.code != ir::Opcode::mma) return;
    if (const std::string_view why = tensor_core_obstacle(dialect, op); !why.empty())
      remarks.push_back({op.location, fmt::format("no tensor cores: {}", why)});
  });
}

}  // namespace

// Only the lowering knows all that a kernel keeps in shared memory, and so whether a kind of copy can be used.
Program generate(const ir::Module& traced, Dialect dialect, ir::Remarks* remarks) {
  dialect.uses_tf32 |= traced.allows_tf32 && dialect.has_tensor_cores();
  const ir::Module module = prepared(traced, dialect);
  if (remarks != nullptr) remark_on_tensor_cores(module, dialect, *remarks);
  for (const Copies copies : {Copies::tma, Copies::asynchronous}) {
    if (copies == Copies::tma ? !dialect.has_warpgroups() : !dialect.has_tensor_cores()) continue;
    try {
      return program_of(lowered(module, dialect, copies), dialect);
    } catch (const Obstacle& obstacle) {
      const std::string_view way = copies == Copies::tma ? "TMA loads" : "asynchronous copies";
      if (remarks != nullptr) remarks->push_back({first_mma(module), fmt::format("no {}: {}", way, obstacle.what())});
    }
  }
  return program_of(lowered(module, dialect, Copies::plain), dialect);
}

}  // namespace tegula::gpu
