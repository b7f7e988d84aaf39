// The arena is a row of slots, each as large as the largest activation that it ever holds.

#include "plan/arena.hpp"

#include <algorithm>
#include <tuple>
#include <vector>

#include "base/shape.hpp"

namespace tegula::graph {
namespace {

constexpr int64_t cache_line = 64;

struct Slot {
  int64_t bytes = 0;
  size_t last = 0;
  std::vector<LiveInterval*> intervals = {};
};

// A free slot that fits, else the one that must grow least; of those, the one that is warmest in the cache.
Slot& choose_slot(std::vector<Slot>& slots, const LiveInterval& interval) {
  const auto cost = [&](const Slot& slot) {
    return std::tuple(slot.last >= interval.first, std::max<int64_t>(interval.bytes - slot.bytes, 0),
                      interval.first - slot.last);
  };
  const auto best = std::ranges::min_element(slots, {}, cost);
  return best != slots.end() && best->last < interval.first ? *best : slots.emplace_back();
}

}  // namespace

int64_t plan_arena(std::span<LiveInterval> intervals) {
  std::vector<Slot> slots;
  for (LiveInterval& interval : intervals) {
    Slot& slot = choose_slot(slots, interval);
    slot.bytes = std::max(slot.bytes, interval.bytes);
    slot.last = interval.last;
    slot.intervals.push_back(&interval);
  }
  int64_t end = 0;
  for (const Slot& slot : slots) {
    for (LiveInterval* interval : slot.intervals) interval->start = end;
    end += round_up(slot.bytes, cache_line);
  }
  return end;
}

}  // namespace tegula::graph
