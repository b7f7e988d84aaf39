#pragma once

#include <cstdint>
#include <span>

namespace tegula::graph {

struct LiveInterval {
  int64_t bytes = 0;
  size_t first = 0, last = 0;  // the launches between which it is alive
  int64_t start = 0;
};

// Gives each activation its start in one arena, reusing the places of those that are dead. They come in the order of
// `first`. Returns the arena's size.
int64_t plan_arena(std::span<LiveInterval> intervals);

}  // namespace tegula::graph
