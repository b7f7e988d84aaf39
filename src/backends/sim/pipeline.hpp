#pragma once

#include <array>
#include <string>
#include <unordered_set>

#include <unordered_map>
#include "ir/remarks.hpp"

namespace tegula::sim {

struct Chip;

using SpaceBytes = std::array<int64_t, 6>;

// A kernel as a chip runs it. Every scratch has an address. Tiles of more than one element are loaded and stored only
// in core and weight memory, except inside an async or a function; scalars, gathers, scatters and atomics may reach
// any.
struct Lowered {
  ir::Module module;
  std::string memory_table;
  SpaceBytes scratch_bytes{};  // the most that any phase needs
  // The loads and stores of `module` that move nothing: the value's bytes are the scratch's own.
  std::unordered_set<const ir::Op*> in_place;
  ir::Remarks remarks;
  std::unordered_map<const ir::Op*, SpaceBytes> live_bytes = {};  // only for the profiler
};

// Throws if the kernel does not fit, with the memory table as the message.
Lowered lower(const ir::Module& module, const Chip& chip, bool ignore_addresses);
// For a module with statements. It refuses what `lower` would, but stages and pipelines nothing.
Lowered lower_stepwise(const ir::Module& module, const Chip& chip, bool ignore_addresses);

}  // namespace tegula::sim
