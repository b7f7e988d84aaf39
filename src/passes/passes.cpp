#include "passes/passes.hpp"

#include <cstdlib>

#include "ir/text.hpp"
#include "ir/verifier.hpp"

namespace tegula::passes {
namespace {

constexpr Pass table[] = {
    {"inline-calls", inline_calls},         {"lower-views", lower_views},
    {"widen-halves", widen_halves},         {"contract", contract},
    {"expand-maths", expand_maths},         {"simplify", simplify},
    {"remove-dead-code", remove_dead_code}, {"hoist-scalars", hoist_scalars},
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

void run(ir::Module& module, std::span<const std::string_view> names) {
  static const bool verifies = std::getenv("TEGULA_VERIFY") != nullptr;
  static const bool dumps = std::getenv("TEGULA_DUMP_IR") != nullptr;
  for (const std::string_view name : names) {
    pass_named(name).run(module);
    if (dumps) fmt::print(stderr, "// after {}\n{}\n", name, ir::print(module));
    if (verifies) ir::verify(module);
  }
}

}  // namespace tegula::passes
