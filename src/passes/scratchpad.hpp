#pragma once

// The passes for devices whose cores compute only on what has been copied into their own memories.

#include <array>
#include <functional>
#include <string>
#include <unordered_set>
#include <vector>

#include "ir/ir.hpp"
#include "passes/lifetimes.hpp"
#include "tegula/target.hpp"

namespace tegula::passes {

// All that these passes know of a device. The defaults are what `tegula opt` uses.
struct Scratchpad {
  std::string name = "the device";
  int64_t cores = 4;
  int64_t cores_per_cluster = 4;
  int64_t alignment = 64;  // bytes, of where a copy starts on chip
  std::array<int64_t, 6> capacities = {0, 0, 1 << 20, 256 << 10, 256 << 10, 1 << 30};
  bool cluster_needs_gang = false;
  std::vector<DType> weight_types = {i8, u8};  // the matrix unit reads a second operand of these from Space::weight
  std::function<bool(Space from, Space to)> can_copy = [](Space, Space) { return true; };
  bool ignores_addresses = false;
  // Of the loads and stores that pipeline-loops could overlap.
  std::function<bool(const ir::Op&)> is_worth_staging = [](const ir::Op&) { return true; };
  // When a trip starts the loads of later trips: before its own work, or after it, while it may still be running.
  enum class Lead : std::uint8_t { first, last } lead = Lead::first;

  int64_t capacity(Space space) const { return capacities.at(static_cast<size_t>(space)); }
};

inline constexpr int64_t default_stages = 2;
inline constexpr int64_t most_stages = 16;
int64_t stages_of(const ir::Op& loop);

// A scratch, or the bytes that a series of tile values take turns in.
struct Allocation {
  std::string label;
  Location location;
  Space space = Space::core;
  int64_t bytes = 0;  // of all its copies
  int64_t copies = 1;
  int64_t address = 0;
  Span span = {0, INT64_MAX};  // when it is needed
};

struct PhaseMemory {
  const ir::Op* phase = nullptr;
  std::vector<Allocation> allocations;

  int64_t needed(Space space) const;
  int64_t available(Space space, const Scratchpad& device) const;
  bool fits(const Scratchpad& device) const;
};

struct MemoryPlan {
  std::vector<PhaseMemory> phases;
  std::unordered_set<const ir::Op*> in_place;  // loads and stores whose value has no bytes but the scratch's
};

// Each file's header comment says what its pass needs and guarantees.
void distribute_tasks(ir::Module& module, const Scratchpad& device);
void pipeline_loops(ir::Module& module, const Scratchpad& device);
void stage_tiles(ir::Module& module, const Scratchpad& device);
MemoryPlan place_buffers(ir::Module& module, const Scratchpad& device);

std::string memory_table(const MemoryPlan& plan, const Scratchpad& device);
// Throws, with the table, unless every phase fits.
void require_fit(const MemoryPlan& plan, const Scratchpad& device);

}  // namespace tegula::passes
