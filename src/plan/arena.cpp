#include "plan/arena.hpp"

#include <algorithm>
#include <tuple>
#include <vector>

#include "base/shape.hpp"

namespace tegula::graph {
namespace {

struct Slot {
  int64_t bytes = 0;
  size_t last = 0;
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

size_t assign_slots(std::span<LiveInterval> intervals) {
  std::vector<Slot> slots;
  std::vector<LiveInterval*> in_order;
  for (LiveInterval& interval : intervals) in_order.push_back(&interval);
  std::ranges::stable_sort(in_order, {}, &LiveInterval::first);
  for (LiveInterval* next : in_order) {
    LiveInterval& interval = *next;
    Slot& slot = choose_slot(slots, interval);
    slot = {std::max(slot.bytes, interval.bytes), interval.last};
    interval.slot = static_cast<size_t>(&slot - slots.data());
  }
  return slots.size();
}

}  // namespace tegula::graph
