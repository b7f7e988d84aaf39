#include "backends/sim/pipeline.hpp"

#include <algorithm>

#include "backends/sim/chip.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"
#include "passes/scratchpad.hpp"
#include "passes/vectorise/vectorise.hpp"
#include "runtime/profile.hpp"

namespace tegula::sim {
namespace {

passes::Scratchpad scratchpad_of(const Chip& chip, bool ignore_addresses) {
  passes::Scratchpad device{.name = chip.name,
                            .cores = int64_t{chip.clusters} * chip.cores_per_cluster,
                            .cores_per_cluster = chip.cores_per_cluster,
                            .alignment = chip.alignment,
                            .cluster_needs_gang = chip.memory(Space::cluster).needs_gang,
                            .weight_types = {},
                            .can_copy = [&chip](Space from, Space to) { return chip.can_copy(from, to); },
                            .ignores_addresses = ignore_addresses};
  for (size_t space = 0; space < chip.memories.size(); ++space)
    device.capacities.at(space) = chip.memories[space].bytes;
  for (const DType type : all_dtypes)
    if (chip.matrix.multiply_adds.at(static_cast<size_t>(type)) > 0) device.weight_types.push_back(type);
  return device;
}

// Leaves one stage to the outermost loops whose depth is the compiler's choice, as they gain least by more.
bool stop_pipelining_outer_loops(const ir::Block& block) {
  bool changed = false;
  for (const auto& op : block.ops) {
    if (op->code == ir::Opcode::loop && op->attributes[0] == 0) {
      op->attributes[0] = 1;
      changed = true;
      continue;
    }
    for (const auto& region : op->regions) changed = stop_pipelining_outer_loops(*region) || changed;
  }
  return changed;
}

// Returns whether any phase that does not fit has been given less to ask for.
bool ask_for_less(const ir::Module& module, const passes::MemoryPlan& plan, const passes::Scratchpad& device) {
  bool changed = false;
  auto memory = plan.phases.begin();
  for (const auto& op : module.kernel.body->ops)
    if (op->code == ir::Opcode::phase && !(memory++)->fits(device) && stop_pipelining_outer_loops(op->region()))
      changed = true;
  return changed;
}

SpaceBytes most_needed(const passes::MemoryPlan& plan) {
  SpaceBytes bytes{};
  for (const passes::PhaseMemory& memory : plan.phases)
    for (size_t space = 0; space < bytes.size(); ++space)
      bytes[space] = std::max(bytes[space], memory.needed(static_cast<Space>(space)));
  return bytes;
}

// Bytes that hand placement has given out twice count once.
std::unordered_map<const ir::Op*, SpaceBytes> live_bytes(const passes::MemoryPlan& plan) {
  std::unordered_map<const ir::Op*, SpaceBytes> live;
  if (!runtime::profile::is_on()) return live;
  for (passes::PhaseMemory memory : plan.phases) {
    std::ranges::sort(memory.allocations, {}, &passes::Allocation::address);
    const passes::Lifetimes times(*memory.phase);
    ir::walk(memory.phase->region(), [&](const ir::Op& op) {
      SpaceBytes ends{}, &bytes = live[&op];
      for (const passes::Allocation& each : memory.allocations) {
        if (!each.span.meets({times.of(op).begin, times.of(op).begin})) continue;
        const auto space = static_cast<size_t>(each.space);
        const int64_t begin = std::max(each.address, ends[space]);
        ends[space] = std::max(each.address + each.bytes, begin);
        bytes[space] += ends[space] - begin;
      }
    });
  }
  return live;
}

// Returns whether there were any lanes to take away.
bool use_fewer_lanes(passes::VectorUnit& unit, const ir::Remarks& remarks) {
  if (unit.most_items == 1 || std::ranges::none_of(remarks, &ir::Remark::is_vectorised)) return false;
  unit.most_items = unit.width = std::max<int64_t>(unit.width / 4, 1);
  return true;
}

}  // namespace

Lowered lower(const ir::Module& module, const Chip& chip, bool ignore_addresses) {
  const passes::Scratchpad device = scratchpad_of(chip, ignore_addresses);
  const auto run = [&](ir::Module& subject, std::string_view name, auto pass) {
    pass(subject, device);
    passes::inspect_after(name, subject);
  };
  passes::VectorUnit unit(chip.target());
  ir::Remarks remarks;
  const auto prepare = [&] {
    ir::Module prepared = ir::clone(module);
    passes::run(prepared, std::array<std::string_view, 1>{"inline-calls"});
    remarks = passes::vectorise(prepared, unit);
    passes::run(prepared, std::array<std::string_view, 1>{"simplify"});
    run(prepared, "distribute-tasks", passes::distribute_tasks);
    return prepared;
  };
  for (ir::Module prepared = prepare();;) {
    ir::Module lowered = ir::clone(prepared);
    run(lowered, "pipeline-loops", passes::pipeline_loops);
    run(lowered, "stage-tiles", passes::stage_tiles);
    passes::run(lowered, std::array<std::string_view, 1>{"simplify"});
    passes::MemoryPlan plan = passes::place_buffers(lowered, device);
    passes::inspect_after("place-buffers", lowered);
    if (ask_for_less(prepared, plan, device)) continue;
    const bool fits = std::ranges::all_of(plan.phases, [&](const auto& memory) { return memory.fits(device); });
    if (!fits && use_fewer_lanes(unit, remarks)) {
      prepared = prepare();
      continue;
    }
    passes::require_fit(plan, device);
    return {std::move(lowered), passes::memory_table(plan, device),
            most_needed(plan),  std::move(plan.in_place),
            std::move(remarks), live_bytes(plan)};
  }
}

}  // namespace tegula::sim
