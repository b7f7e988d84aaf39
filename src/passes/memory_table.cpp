// What a memory plan needs, against what the device has.

#include <algorithm>

#include "passes/scratchpad.hpp"

namespace tegula::passes {
namespace {

constexpr std::pair<Space, std::string_view> memories[] = {
    {Space::core, "core"}, {Space::weight, "weight"}, {Space::cluster, "cluster"}, {Space::spill, "spill"}};

std::string source_text(Location location) {
  return location.file.empty() ? "" : fmt::format("{}:{}", location.file, location.line);
}

std::string rows_of(const PhaseMemory& memory, Space space) {
  size_t width = std::string_view("buffer").size();
  for (const Allocation& allocation : memory.allocations) width = std::max(width, allocation.label.size());
  const auto row = [&](std::string_view label, auto bytes, auto copies, auto address, std::string_view source) {
    return fmt::format("  {:<{}} {:>9} {:>7} {:>9}  {}\n", label, width, bytes, copies, address, source);
  };
  std::string text = row("buffer", "bytes", "copies", "address", "source");
  for (const auto& [label, location, its_space, bytes, copies, address, span] : memory.allocations)
    if (its_space == space) text += row(label, bytes / copies, copies, address, source_text(location));
  return text;
}

}  // namespace

int64_t PhaseMemory::needed(Space space) const {
  int64_t end = 0;
  for (const Allocation& allocation : allocations)
    if (allocation.space == space) end = std::max(end, allocation.address + allocation.bytes);
  return end;
}

// Outside a gang, each core of a cluster has cluster scratches of its own.
int64_t PhaseMemory::available(Space space, const Scratchpad& device) const {
  if (space != Space::cluster || !phase->attributes.empty()) return device.capacity(space);
  return device.cluster_needs_gang ? 0 : device.capacity(space) / device.cores_per_cluster;
}

bool PhaseMemory::fits(const Scratchpad& device) const {
  return std::ranges::all_of(
      memories, [&](const auto& memory) { return needed(memory.first) <= available(memory.first, device); });
}

std::string memory_table(const MemoryPlan& plan, const Scratchpad& device) {
  std::string text;
  for (size_t index = 0; index < plan.phases.size(); ++index) {
    const PhaseMemory& memory = plan.phases[index];
    for (const auto& [space, name] : memories) {
      if (memory.needed(space) == 0) continue;
      text += fmt::format("{}{} memory: {} of {} bytes\n{}",
                          plan.phases.size() > 1 ? fmt::format("phase {}, ", index + 1) : "", name,
                          memory.needed(space), memory.available(space, device), rows_of(memory, space));
    }
  }
  return text;
}

void require_fit(const MemoryPlan& plan, const Scratchpad& device) {
  for (const PhaseMemory& memory : plan.phases) {
    for (const auto& [space, name] : memories) {
      const int64_t available = memory.available(space, device);
      const auto beyond = std::ranges::find_if(memory.allocations, [&, wanted = space](const Allocation& allocation) {
        return allocation.space == wanted && allocation.address + allocation.bytes > available;
      });
      if (beyond == memory.allocations.end()) continue;
      if (available == 0)
        fail(ErrorKind::device, beyond->location, "{} has no {} memory{}", device.name, name,
             device.capacity(space) > 0 ? " outside a tg::Gang" : "");
      std::string table = memory_table(plan, device);
      table.pop_back();
      fail(ErrorKind::device, beyond->location,
           "the kernel does not fit: it needs {} bytes of {} memory, and {} has {}\n{}", memory.needed(space), name,
           device.name, available, table);
    }
  }
}

}  // namespace tegula::passes
