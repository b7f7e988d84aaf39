#include "passes/passes.hpp"

#include "base/settings.hpp"
#include "ir/text.hpp"
#include "ir/verifier.hpp"
#include "passes/scratchpad.hpp"
#include "passes/vectorise/vectorise.hpp"

namespace tegula::passes {
namespace {

ir::Module& without_calls(ir::Module& module) {
  if (!module.functions.empty()) inline_calls(module);
  return module;
}

template <void (&Run)(ir::Module&)>
void anywhere(ir::Module& module, const Target& /*target*/) {
  Run(module);
}

template <auto& Run>
void on_vectors(ir::Module& module, const Target& target) {
  Run(without_calls(module), VectorUnit(target));
}

template <auto& Run>
void on_scratchpad(ir::Module& module, const Target& /*target*/) {
  Run(without_calls(module), {});
}

void place_and_fit(ir::Module& module, const Scratchpad& device) { require_fit(place_buffers(module, device), device); }

constexpr Pass table[] = {
    {"inline-calls", anywhere<inline_calls>},
    {"vectorise-loops", on_vectors<vectorise_loops>},
    {"lower-items", on_vectors<lower_items>},
    {"finish-async", anywhere<finish_async>},
    {"lower-views", anywhere<lower_views>},
    {"widen-halves", widen_halves},
    {"contract", anywhere<contract>},
    {"expand-maths", expand_maths},
    {"simplify", anywhere<simplify>},
    {"remove-dead-code", anywhere<remove_dead_code>},
    {"hoist-scalars", anywhere<hoist_scalars>},
    {"distribute-tasks", on_scratchpad<distribute_tasks>},
    {"pipeline-loops", on_scratchpad<pipeline_loops>},
    {"stage-tiles", on_scratchpad<stage_tiles>},
    {"place-buffers", on_scratchpad<place_and_fit>},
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
  static const bool verifies = environment_flag("TEGULA_VERIFY");
  static const bool dumps = environment_flag("TEGULA_DUMP_IR");
  if (dumps) fmt::print(stderr, "// after {}\n{}\n", name, ir::print(module));
  if (verifies) ir::verify(module);
}

void run(ir::Module& module, std::span<const std::string_view> names, const Target& target) {
  for (const std::string_view name : names) {
    pass_named(name).run(module, target);
    inspect_after(name, module);
  }
}

}  // namespace tegula::passes
