// Needs nothing. Guarantees that each block starts with the scalars and windows that depend on none of its other ops.
// The bounds of a store are then known before the tile is computed, so a back end can skip what is not stored.

#include <algorithm>
#include <unordered_set>

#include "passes/passes.hpp"

namespace tegula::passes {
namespace {

using namespace ir;

void hoist(Block& block) {
  std::unordered_set<const Op*> early;
  const auto is_ready = [&](const Value* value) {
    return value->block != &block || value->op == nullptr || early.contains(value->op);
  };
  for (const auto& op : block.ops) {
    for (const auto& region : op->regions) hoist(*region);
    const bool is_fixed_scratch = op->code == Opcode::scratch && op->operands.empty();
    if (op->results.empty() || (op->info().effect != Effect::none && !is_fixed_scratch)) continue;
    const Type& type = op->result()->type;
    if ((type.is_scalar() || !type.is_tile()) && std::ranges::all_of(op->operands, is_ready)) early.insert(op.get());
  }
  std::ranges::stable_partition(block.ops, [&](const auto& op) { return early.contains(op.get()); });
}

}  // namespace

void hoist_scalars(Module& module) {
  for (Function& function : module.functions) hoist(*function.body);
  hoist(*module.kernel.body);
}

}  // namespace tegula::passes
