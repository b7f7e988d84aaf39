// The arena is a row of slots, each as large as the largest activation that it ever holds. Unlike packing by address,
// that works while the sizes are still symbolic.

#include <algorithm>
#include <unordered_map>

#include "graph/plan.hpp"

namespace tegula::graph {
namespace {

constexpr int64_t cache_line = 64;

struct Slot {
  Dim bytes = 0;
  size_t last_step = 0;
  std::vector<Storage*> tenants = {};
};

// The tightest free slot that fits, else the one that must grow least; of equals, the one that is warmest in the cache.
Slot& choose_slot(std::vector<Slot>& slots, size_t step, double bytes) {
  const auto cost = [&](const Slot& slot) {
    const double spare = slot.bytes.estimate() - bytes;
    return std::tuple(slot.last_step >= step, spare < 0, std::abs(spare), step - slot.last_step);
  };
  const auto best = std::ranges::min_element(slots, {}, cost);
  return best != slots.end() && best->last_step < step ? *best : slots.emplace_back();
}

}  // namespace

Dim plan_arena(const std::vector<Step>& steps) {
  std::unordered_map<const Storage*, size_t> last_steps;
  for (size_t step = 0; step < steps.size(); ++step)
    for (const Tensor& tensor : steps[step].arguments)
      if (tensor.storage->kind == Storage::Kind::arena) last_steps[tensor.storage.get()] = step;

  std::vector<Slot> slots;
  for (size_t step = 0; step < steps.size(); ++step)
    for (const Tensor& tensor : steps[step].arguments) {
      const auto unplaced = last_steps.extract(tensor.storage.get());
      if (unplaced.empty()) continue;
      Slot& slot = choose_slot(slots, step, tensor.storage->bytes.estimate());
      slot.bytes = maximum(slot.bytes, tensor.storage->bytes);
      slot.last_step = unplaced.mapped();
      slot.tenants.push_back(tensor.storage.get());
    }

  Dim end = 0;
  for (const Slot& slot : slots) {
    for (Storage* tenant : slot.tenants) tenant->start = end;
    end = end + ceil_div(slot.bytes, cache_line) * cache_line;
  }
  return end;
}

}  // namespace tegula::graph
