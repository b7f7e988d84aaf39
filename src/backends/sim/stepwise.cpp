// A kernel for the debugger, whose statements and variables the usual passes would merge and move.

#include <algorithm>

#include "backends/sim/chip.hpp"
#include "backends/sim/pipeline.hpp"
#include "ir/rewriter.hpp"
#include "ir/statement.hpp"
#include "passes/facts.hpp"
#include "passes/passes.hpp"

namespace tegula::sim {
namespace {

// One after another, above those that were placed by hand. Each call in progress has its own.
SpaceBytes place_scratches(const ir::Module& module, int64_t alignment, bool ignore_addresses) {
  SpaceBytes ends{};
  for (const bool by_hand : {true, false}) {
    const auto place = [&](ir::Op& op, int64_t calls) {
      if (op.code != ir::Opcode::scratch || by_hand != (op.attributes.size() > 1)) return;
      if (by_hand && ignore_addresses) return op.attributes.resize(1);
      int64_t& end = ends.at(static_cast<size_t>(op.attributes[0]));
      if (!by_hand) op.attributes.push_back(end);
      const int64_t bytes = element_count(op.result()->shape()) * bytes_of(op.result()->dtype());
      end = std::max(end, op.attributes[1] + round_up(bytes, alignment) * std::max<int64_t>(calls, 1));
    };
    ir::walk(*module.kernel.body, [&](ir::Op& op) { place(op, 1); });
    int64_t deepest = 1;
    for (const ir::Function& function : module.functions) deepest = std::max(deepest, function.depth);
    for (const ir::Function& function : module.functions)
      ir::walk(*function.body, [&](ir::Op& op) { place(op, deepest); });
  }
  return ends;
}

}  // namespace

Lowered lower_stepwise(const ir::Module& module, const Chip& chip, bool ignore_addresses) {
  ir::Module plain = ir::clone(module);
  ir::remove_statements(plain);
  Lowered usual = lower(plain, chip, ignore_addresses);

  ir::Module kept = ir::clone(module);
  if (passes::holds(*kept.kernel.body, [](const ir::Op& op) { return op.code == ir::Opcode::items; }))
    passes::run(kept, std::array<std::string_view, 2>{"inline-calls", "lower-items"}, chip.target());
  const SpaceBytes bytes = place_scratches(kept, chip.alignment, ignore_addresses);
  return {std::move(kept), std::move(usual.memory_table), bytes, {}, std::move(usual.remarks)};
}

}  // namespace tegula::sim
