// The arena is a row of slots, each as large as the largest activation that it ever holds.

#include "graph/arena.hpp"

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
  std::vector<Tenant*> tenants = {};
};

// A free slot that fits, else the one that must grow least; of those, the one that is warmest in the cache.
Slot& choose_slot(std::vector<Slot>& slots, const Tenant& tenant) {
  const auto cost = [&](const Slot& slot) {
    return std::tuple(slot.last >= tenant.first, std::max<int64_t>(tenant.bytes - slot.bytes, 0),
                      tenant.first - slot.last);
  };
  const auto best = std::ranges::min_element(slots, {}, cost);
  return best != slots.end() && best->last < tenant.first ? *best : slots.emplace_back();
}

}  // namespace

int64_t plan_arena(std::span<Tenant> tenants) {
  std::vector<Slot> slots;
  for (Tenant& tenant : tenants) {
    Slot& slot = choose_slot(slots, tenant);
    slot.bytes = std::max(slot.bytes, tenant.bytes);
    slot.last = tenant.last;
    slot.tenants.push_back(&tenant);
  }
  int64_t end = 0;
  for (const Slot& slot : slots) {
    for (Tenant* tenant : slot.tenants) tenant->start = end;
    end += round_up(slot.bytes, cache_line);
  }
  return end;
}

}  // namespace tegula::graph
