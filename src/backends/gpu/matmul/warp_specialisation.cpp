#include "backends/gpu/matmul/warp_specialisation.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "backends/gpu/matmul/operands.hpp"
#include "backends/gpu/matmul/tma.hpp"
#include "backends/gpu/obstacle.hpp"
#include "runtime/launch/program.hpp"

namespace tegula::gpu {

using namespace ir;

namespace {

constexpr int64_t registers_in_all = 1 << 16, producer_registers = 40;

constexpr std::string_view ring_words = R"(typedef struct __align__(64) { u64 opaque[16]; } TensorMap;
FUNCTION void expect_arrivals(u64* barrier, u32 count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(count) : "memory");
}
FUNCTION void arrive(u64* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}
FUNCTION void expect_bytes(u64* barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes) : "memory");
}
FUNCTION void await_round(u64* barrier, u32 round) {
  asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }"
               ::"r"(shared_address(barrier)), "r"(round & 1) : "memory");
}
)";

void require(bool holds) {
  if (!holds) throw Obstacle("a producer cannot run ahead through this phase");
}

Text define_copy(Source& out, size_t rank) {
  Text name = fmt::format("copy_box_{}d", rank);
  Texts parameters, places, constraints;
  for (size_t axis = 0; axis < rank; ++axis) {
    parameters.push_back(fmt::format("i32 at{}", axis));
    places.push_back(fmt::format("%{}", 3 + axis));
    constraints.push_back(fmt::format("\"r\"(at{})", axis));
  }
  out.define(name, fmt::format(R"(FUNCTION void {}(void* to, const TensorMap* map, u64* barrier, {}) {{
  asm volatile("cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {{{}}}], [%2];"
               ::"r"(shared_address(to)), "l"(map), "r"(shared_address(barrier)), {} : "memory");
}}
)",
                               name, fmt::join(parameters, ", "), rank, fmt::join(places, ", "),
                               fmt::join(constraints, ", ")));
  return name;
}

TensorMap box_of(const Module& module, const Op& fetch, size_t phase) {
  const std::vector<TmaLoad::Side> sides = TmaLoad(fetch).sides;
  TensorMap box{phase, runtime::first_word(module, argument_index(fetch.operands[1])), std::ssize(sides),
                bytes_of(fetch.operands[1]->dtype())};
  for (size_t at = 0; at < sides.size(); ++at) {
    box.axes[at] = sides[at].axis;
    box.counts[at] = at == 0 ? panel_bytes / box.element_bytes : sides[at].count;
    box.steps[at] = sides[at].step;
  }
  return box;
}

void add_with_sources(const Op& op, const Op& phase, std::unordered_set<const Op*>& ops) {
  if (&op == &phase || !phase.region().encloses(op.block) || !ops.insert(&op).second) return;
  add_with_sources(*op.block->parent, phase, ops);
  std::span<Value* const> operands = op.operands;
  if (op.code == Opcode::fetch) operands = operands.subspan(2);
  else if (op.code == Opcode::loop) operands = operands.first(3);
  else require(op.code == Opcode::branch || (op.regions.empty() && op.info().effect == Effect::none));
  for (const Value* operand : operands) {
    if (operand->type.is_view()) continue;
    require(is_single(operand));
    if (operand->op == nullptr) {
      const Op* owner = operand->block->parent;
      require(owner == nullptr || owner == &phase || argument_index(operand) == 0);
    } else {
      require(operand->op->regions.empty());
      add_with_sources(*operand->op, phase, ops);
    }
  }
}

}  // namespace

Texts open_rings(Tiles& tiles, const Module& module, const Op& phase, Program& program) {
  Source& out = tiles.out;
  require(tiles.team.threads % warpgroup_size == 0);
  out.define("TensorMap", Text(ring_words));
  const Text signals = tiles.memories.allocate("u64", signal_bytes, Memories::Wish::slots, "signals").pointer;
  Texts parameters;
  int64_t used = 0;
  walk(phase.region(), [&](const Op& op) {
    if (op.code != Opcode::fetch) return;
    const Value* scratch = op.operands[0];
    const int64_t slots = scratch->shape()[0];
    tiles.areas[scratch] = tiles.memories.allocate(
        name_of(scratch->dtype()), slots * first_slot(tiles, scratch).bytes(), Memories::Wish::slots, "slots");
    const Ring& ring =
        tiles.rings[scratch] = {.slots = slots,
                                .map = out.fresh("map"),
                                .full = out.let("u64*", fmt::format("{} + {}", signals, used), "full"),
                                .empty = out.let("u64*", fmt::format("{} + {}", signals, used + slots), "empty"),
                                .taken = out.variable("u32", "taken"),
                                .released = out.variable("u32", "released")};
    used += 2 * slots;
    out.line("{} = {} = 0;", ring.taken, ring.released);
    out.line("if (THREAD < {}) expect_arrivals({} + THREAD, 1), expect_arrivals({} + THREAD, {});", slots, ring.full,
             ring.empty, tiles.team.threads / warp_size);
    out.line(R"(if (THREAD == 0) asm volatile("prefetch.tensormap [%0];" ::"l"(&{}));)", ring.map);
    parameters.push_back("const __grid_constant__ TensorMap " + ring.map);
    program.boxes.push_back(box_of(module, op, program.phases.size()));
  });
  require(used * bytes_of(u64) <= signal_bytes);
  out.line(R"(asm volatile("fence.proxy.async.shared::cta;" ::: "memory");)");
  out.line("BARRIER();");
  return parameters;
}

// A task that failed a check would leave its rings part of the way round.
std::unordered_set<const Op*> producer_ops(const Op& phase) {
  std::unordered_set<const Op*> ops;
  walk(phase.region(), [&](const Op& op) {
    require(op.code != Opcode::check && (op.code != Opcode::scratch || op.operands.empty()));
    if (op.code == Opcode::fetch) add_with_sources(op, phase, ops);
  });
  return ops;
}

// The producer hands most of its registers to the consumers.
int64_t emit_roles(Tiles& tiles, const std::function<void()>& produce, const std::function<void()>& consume) {
  Source& out = tiles.out;
  const int64_t consumers = tiles.team.threads, blocks = consumers == warpgroup_size ? 2 : 1;
  const int64_t at_first = registers_in_all / blocks / (consumers + warpgroup_size) / 8 * 8;
  out.when(
      fmt::format("THREAD >= {}", consumers),
      [&] {
        out.line(R"(asm volatile("setmaxnreg.dec.sync.aligned.u32 {};");)", producer_registers);
        out.when(fmt::format("THREAD == {}", consumers), produce);
      },
      [&] {
        out.line(R"(asm volatile("setmaxnreg.inc.sync.aligned.u32 {};");)",
                 at_first + (at_first - producer_registers) * warpgroup_size / consumers / 8 * 8);
        consume();
      });
  require(std::ranges::all_of(tiles.rings, [](const auto& each) { return each.second.is_released; }));
  return blocks;
}

// The counts would wrap only after 2^32 fetches by one block.
void start_tma_load(Tiles& tiles, const Op& fetch) {
  Source& out = tiles.out;
  const Ring& ring = tiles.rings.at(fetch.operands[0]);
  const std::vector<TmaLoad::Side> sides = TmaLoad(fetch).sides;
  const Operand slot = first_slot(tiles, fetch.operands[0]);
  const int64_t size = bytes_of(slot.type), panels = ceil_div(sides[0].count * size, panel_bytes);
  const Text turn = out.let(u32, fmt::format("{} % {}", ring.taken, ring.slots), "turn");
  out.line("await_round({} + {}, {}++ / {} + 1);", ring.empty, turn, ring.taken, ring.slots);
  out.line("expect_bytes({} + {}, {});", ring.full, turn,
           panels * panel_bytes * element_count(slot.shape) / sides[0].count);
  Texts at;
  for (const Value* coordinate : std::span(fetch.operands).subspan(2))
    at.push_back(
        out.let(i32, fmt::format("max(min((i64){0}, {1}L), -{1}L)", tiles.single(coordinate), longest_tma_axis), "at"));
  out.loop(panels, true, [&](const Text& panel) {
    at[0] = plus(at[0], times(panel, panel_bytes / size));
    out.line("{}({} + {} * {} + {} * {}, &{}, {} + {}, {});", define_copy(out, sides.size()),
             tiles.areas.at(fetch.operands[0]).pointer, turn, slot.bytes() / size, panel, slot.panel_stride() / size,
             ring.map, ring.full, turn, fmt::join(at, ", "));
  });
}

void await_tma_load(Tiles& tiles, const Op& fetch) {
  Ring& ring = tiles.rings.at(fetch.operands[0]);
  ring.turn = tiles.out.let(u32, fmt::format("{} % {}", ring.taken, ring.slots), "turn");
  tiles.out.line("await_round({} + {}, {}++ / {});", ring.full, ring.turn, ring.taken, ring.slots);
}

void release_slot(Tiles& tiles, Ring& ring, int kept) {
  Source& out = tiles.out;
  ring.is_released = true;
  out.when(fmt::format("{} - {} > {}", ring.taken, ring.released, kept), [&] {
    out.line("__syncwarp();");
    out.line("if (thread % 32 == 0) arrive({} + {} % {});", ring.empty, ring.released, ring.slots);
    out.line("++{};", ring.released);
  });
}

}  // namespace tegula::gpu
