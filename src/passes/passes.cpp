#include "passes/passes.hpp"

#include <cstdlib>

#include "ir/text.hpp"
#include "ir/verifier.hpp"
#include "passes/scratchpad.hpp"

namespace tegula::passes {
namespace {

ir::Module& without_calls(ir::Module& module) {
  inline_calls(module);
  return module;
}

constexpr Pass table[] = {
    {"inline-calls", inline_calls},
    {"finish-async", finish_async},
    {"lower-views", lower_views},
    {"widen-halves", widen_halves},
    {"contract", contract},
    {"expand-maths", expand_maths},
    {"simplify", simplify},
    {"remove-dead-code", remove_dead_code},
    {"hoist-scalars", hoist_scalars},
    {"distribute-tasks", [](ir::Module& module) { distribute_tasks(without_calls(module), {}); }},
    {"pipeline-loops", [](ir::Module& module) { pipeline_loops(without_calls(module), {}); }},
    {"stage-tiles", [](ir::Module& module) { stage_tiles(without_calls(module), {}); }},
    {"place-buffers", [](ir::Module& module) { require_fit(place_buffers(without_calls(module), {}), {}); }},
};

}  // namespace

std::span<const Pass> all_passes() { return table; }

const Pass& pass_named(std::string_view name) {
  std::string names;
  for (const Pass& pass : table) {
    if (pass.name == name) return pass;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", pass.name);
  }
  fail(ErrorKind::argument, "there is no pass '{}'; the passes are {}", name, names);
}

void inspect_after(std::string_view name, const ir::Module& module) {
  static const bool verifies = std::getenv("TEGULA_VERIFY") != nullptr;
  static const bool dumps = std::getenv("TEGULA_DUMP_IR") != nullptr;
  if (dumps) fmt::print(stderr, "// after {}\n{}\n", name, ir::print(module));
  if (verifies) ir::verify(module);
}

void run(ir::Module& module, std::span<const std::string_view> names) {
  for (const std::string_view name : names) {
    pass_named(name).run(module);
    inspect_after(name, module);
  }
}

}  // namespace tegula::passes
