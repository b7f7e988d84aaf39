#pragma once

// The arena is a row of slots, each as large as the largest activation that it ever holds.

#include <cstddef>
#include <cstdint>
#include <span>

namespace tegula::graph {

struct LiveInterval {
  int64_t bytes = 0;
  size_t first = 0, last = 0;  // the launches between which it is alive
  size_t slot = 0;
};

// Gives each activation a slot, reusing those of the dead. Their sizes only guide
// the choice, so it stays right for any others. Returns the number of slots.
size_t assign_slots(std::span<LiveInterval> intervals);

}  // namespace tegula::graph
