#include "backends/gpu/matmul/warp_specialisation.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "backends/gpu/codegen/team.hpp"
#include "backends/gpu/matmul/mma.hpp"
#include "backends/gpu/matmul/operands.hpp"
#include "backends/gpu/matmul/tma.hpp"
#include "backends/gpu/obstacle.hpp"
#include "runtime/launch/program.hpp"

namespace tegula::gpu {

using namespace ir;

namespace {

// With fewer, or with smaller boxes, the second-level cache is no bottleneck, and the pair would only hold each other
// up.
constexpr int64_t fewest_shared_iterations = 8, fewest_shared_bytes = 16 << 10;

void require(bool holds) {
  if (!holds) throw Obstacle("a producer cannot run ahead through this phase");
}

Text define_load(Source& out, size_t rank, bool is_multicast) {
  Text name = fmt::format("{}_box_{}d", is_multicast ? "multicast" : "load", rank);
  Texts parameters, places, constraints;
  for (size_t axis = 0; axis < rank; ++axis) {
    parameters.push_back(fmt::format("i32 at{}", axis));
    places.push_back(fmt::format("%{}", 4 + axis));
    constraints.push_back(fmt::format("\"r\"(at{})", axis));
  }
  out.define(name, fmt::format(R"(FUNCTION void {}(u32 to, const TensorMap* map, u32 barrier, {}) {{
  asm volatile("cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes{} [%0], [%1, {{{}}}], [%2]{};"
               ::"r"(to), "l"(map), "r"(barrier), "h"((u16)3), {} : "memory");
}}
)",
                               name, fmt::join(parameters, ", "), rank, is_multicast ? ".multicast::cluster" : "",
                               fmt::join(places, ", "), is_multicast ? ", %3" : "", fmt::join(constraints, ", ")));
  return name;
}

// Whether the tensor cores read what it brings as TF32.
bool is_for_tf32(const Tiles& tiles, const Value* value) {
  return std::ranges::any_of(tiles.uses.users_of(value), [&](const Op* user) {
    if (user->code == Opcode::mma) return suits_tensor_cores(tiles.out.dialect, *user);
    return user->results.size() == 1 && is_for_tf32(tiles, user->result());
  });
}

int64_t panels_of(const Op& fetch) {
  return ceil_div(TmaLoad(fetch).sides[0].count * bytes_of(fetch.operands[0]->dtype()), panel_bytes);
}

TensorMap map_of(const Tiles& tiles, const Op& fetch, size_t phase) {
  const std::vector<TmaLoad::Side> sides = TmaLoad(fetch).sides;
  const Value* source = fetch.operands[1];
  TensorMap map{.phase = phase,
                .word = runtime::first_word(tiles.uses.module(), argument_index(source)),
                .argument_rank = std::ssize(source->shape()),
                .rank = std::ssize(sides),
                .element_bytes = bytes_of(source->dtype()),
                .rounds_to_tf32 = source->dtype() == f32 && is_for_tf32(tiles, fetch.operands[0])};
  for (size_t at = 0; at < sides.size(); ++at) {
    map.axes[at] = sides[at].axis;
    map.counts[at] = at == 0 ? panel_bytes / map.element_bytes : sides[at].count;
    map.steps[at] = sides[at].step;
    map.scales[at] = sides[at].scale;
    map.inner_extents[at] = sides[at].extent;
  }
  return map;
}

int64_t bytes_brought_by(const Op& fetch) {
  const int64_t elements = element_count(std::span(fetch.operands[0]->shape()).subspan(1));
  return panels_of(fetch) * panel_bytes * elements / TmaLoad(fetch).sides[0].count;
}

// Those that say where a fetch reads, or whether and how often a region runs.
std::span<Value* const> deciding_operands(const Op& op) {
  const std::span<Value* const> operands = op.operands;
  return op.code == Opcode::fetch ? operands.subspan(2) : op.code == Opcode::loop ? operands.first(3) : operands;
}

void add_with_sources(const Module& module, const Op& op, const Op& phase, Ops& ops) {
  if (&op == &phase || !phase.region().encloses(op.block) || !ops.insert(&op).second) return;
  add_with_sources(module, *op.block->parent, phase, ops);
  if (op.code == Opcode::read) {
    const Value* memory = memory_of(op.operands[0]);
    require(parameter_of(module, memory) != nullptr && is_only_read(module, memory));
  } else if (op.code != Opcode::fetch && op.code != Opcode::loop && op.code != Opcode::branch) {
    require(op.regions.empty() && op.info().effect == Effect::none);
  }
  for (const Value* operand : deciding_operands(op)) {
    if (operand->type.is_view()) continue;
    require(is_single(operand));
    if (operand->op == nullptr) {
      const Op* owner = operand->block->parent;
      require(owner == nullptr || owner == &phase || argument_index(operand) == 0);
    } else {
      require(operand->op->regions.empty());
      add_with_sources(module, *operand->op, phase, ops);
    }
  }
}

}  // namespace

// A task that failed a check would leave its rings part of the way round.
Ops producer_ops(const Module& module, const Op& phase) {
  Ops ops;
  walk(phase.region(), [&](const Op& op) {
    require(op.code != Opcode::check && (op.code != Opcode::scratch || op.operands.empty()));
    if (op.code == Opcode::fetch) add_with_sources(module, op, phase, ops);
  });
  return ops;
}

// Two such tasks differ only in the last index, if that has an even count.
Ops fetches_to_share(const Dialect& dialect, const Op& phase, const Ops& of_producer) {
  if (phase.operands.empty() || uniform_constant(phase.operands.back()).value_or(1) % 2 != 0 ||
      dialect.processors % 2 != 0 || task_count(phase).value_or(dialect.processors) < dialect.processors * 3 / 4)
    return {};
  std::unordered_set<const Value*> differing = {phase.region().arguments.back().get()};
  Ops shared;
  bool go_alike = true, pays = false;
  walk(phase.region(), [&](const Op& op) {
    if (!of_producer.contains(&op)) return;
    if (std::ranges::any_of(deciding_operands(op), [&](const Value* operand) { return differing.contains(operand); })) {
      go_alike &= op.regions.empty();
      for (const auto& result : op.results) differing.insert(result.get());
    } else if (op.code == Opcode::fetch && op.block->parent->code == Opcode::loop) {
      shared.insert(&op);
      pays |= bytes_brought_by(op) >= fewest_shared_bytes &&
              iterations_of(*op.block->parent).value_or(fewest_shared_iterations) >= fewest_shared_iterations;
    }
  });
  return go_alike && pays ? shared : Ops();
}

void open_rings(Tiles& tiles, const Op& phase, const Ops& shared, Kernel& kernel, Program& program) {
  Source& out = tiles.out;
  const Area signals = tiles.memories.allocate("u64", signal_bytes, Memories::Wish::ring, "signals");
  int64_t used = 0;
  walk(phase.region(), [&](const Op& op) {
    if (op.code != Opcode::fetch) return;
    const Value* scratch = op.operands[0];
    const int64_t slots = scratch->shape()[0];
    tiles.areas[scratch] = tiles.memories.allocate(
        name_of(scratch->dtype()), slots * first_slot(tiles, scratch).bytes(), Memories::Wish::ring, "slots");
    tiles.ring_of[scratch] = tiles.rings.size();
    const Ring& ring = tiles.rings.emplace_back(Ring{.area = tiles.areas[scratch],
                                                     .slots = slots,
                                                     .bytes = bytes_brought_by(op),
                                                     .is_multicast = shared.contains(&op),
                                                     .map = out.fresh("map"),
                                                     .full = out.fresh("full"),
                                                     .turn = out.fresh("turn"),
                                                     .leader = tiles.rings.size()});
    used += 2 * slots + 1;  // with the word in which tasks that take turns hand the ring over
    out.line(R"(if (THREAD == 0) asm volatile("prefetch.tensormap [%0];" ::"l"(&{}));)", ring.map);
    kernel.parameters.push_back("const __grid_constant__ TensorMap " + ring.map);
    program.boxes.push_back(map_of(tiles, op, program.phases.size()));
  });
  require(used * bytes_of(u64) <= signal_bytes);
  kernel.rings = tiles.rings;
  out.add({.kind = Statement::Kind::open_rings, .number = signals.begin});
  out.add({Statement::Kind::meeting}, [&] {
    out.line("show_to_async_proxy();");
    out.line("BARRIER();");
    if (tiles.team.is_paired) out.line("meet_in_cluster();");
  });
}

void start_tma_load(Tiles& tiles, const Op& fetch) {
  Source& out = tiles.out;
  const size_t index = tiles.ring_of.at(fetch.operands[0]);
  const Ring& ring = tiles.rings[index];
  const Operand slot = first_slot(tiles, fetch.operands[0]);
  const int64_t size = bytes_of(slot.type);
  Texts at;
  for (const Value* coordinate : std::span(fetch.operands).subspan(2)) {
    const passes::Facts& facts = tiles.facts(coordinate);
    const bool is_near = facts.least >= -longest_tma_axis && facts.greatest <= longest_tma_axis;
    const Text& exact = tiles.single(coordinate);
    at.push_back(
        out.let(i32, is_near ? exact : fmt::format("max(min((i64){0}, {1}L), -{1}L)", exact, longest_tma_axis), "at"));
  }
  out.add({.kind = Statement::Kind::tma_load, .ring = index}, [&] {
    out.loop(panels_of(fetch), true, [&](const Text& panel) {
      at[0] = plus(at[0], times(panel, panel_bytes / size));
      out.line("{}(shared_start + {} + {} * {} + {} * {}, &{}, {} + 8 * {}, {});",
               define_load(out, at.size(), ring.is_multicast), ring.area.begin, ring.turn, slot.bytes(), panel,
               slot.panel_stride(), ring.map, ring.full, ring.turn, fmt::join(at, ", "));
    });
  });
}

void await_tma_load(Tiles& tiles, const Op& fetch) {
  tiles.out.add({.kind = Statement::Kind::acquire, .ring = tiles.ring_of.at(fetch.operands[0])});
}

}  // namespace tegula::gpu
