#pragma once

#include <span>
#include <string_view>

#include "ir/ir.hpp"
#include "tegula/target.hpp"

namespace tegula::passes {

// Each file's header comment says what its pass needs and guarantees.
void inline_calls(ir::Module& module);
void finish_async(ir::Module& module);
void lower_views(ir::Module& module);
void widen_halves(ir::Module& module, const Target& target = {});
void contract(ir::Module& module);
void expand_maths(ir::Module& module, const Target& target = {});
void simplify(ir::Module& module);
void remove_dead_code(ir::Module& module);
void hoist_scalars(ir::Module& module);

struct Pass {
  std::string_view name;
  void (*run)(ir::Module&, const Target&);
};

std::span<const Pass> all_passes();
const Pass& pass_named(std::string_view name);

// With TEGULA_VERIFY set, verifies what the pass has left. With TEGULA_DUMP_IR set, prints it to standard error.
void inspect_after(std::string_view name, const ir::Module& module);
// Runs the passes in order, and inspects after each. Those of scratchpad.hpp get its default device.
void run(ir::Module& module, std::span<const std::string_view> names, const Target& target = {.lanes = 8});

}  // namespace tegula::passes
