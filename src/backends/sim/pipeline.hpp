#pragma once

#include <array>
#include <string>
#include <unordered_set>

#include "ir/remarks.hpp"

namespace tegula::sim {

struct Chip;

// A kernel as a chip runs it. Every scratch has an address. Tiles of more than one element are loaded and stored only
// in core and weight memory, except inside an async or a function; scalars, gathers, scatters and atomics may reach
// any.
struct Lowered {
  ir::Module module;
  std::string memory_table;
  std::array<int64_t, 6> scratch_bytes{};  // by Space: the most that any phase needs
  // The loads and stores of `module` that move nothing: the value's bytes are the scratch's own.
  std::unordered_set<const ir::Op*> in_place;
  ir::Remarks remarks;
};

// Throws if the kernel does not fit, with the memory table as the message.
Lowered lower(const ir::Module& module, const Chip& chip, bool ignore_addresses);

}  // namespace tegula::sim
