#include "backends/gpu/drivers/replays.hpp"

#include <algorithm>

namespace tegula::gpu {
namespace {

constexpr size_t most_entries = 16;

bool is_same(const Replays::Entry::Launch& kept, const runtime::Launch& launch) {
  return kept.code == launch.executable->code && kept.words == launch.words && kept.tasks == launch.tasks;
}

}  // namespace

Replays::Entry& Replays::entry_for(std::span<const runtime::Launch> launches) {
  const auto found = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return std::ranges::equal(entry.launches, launches, is_same); });
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
    return *found;
  }
  if (entries_.size() == most_entries) entries_.pop_back();
  Entry& entry = entries_.emplace_front();
  for (const runtime::Launch& launch : launches)
    entry.launches.push_back({launch.executable->code, launch.words, launch.tasks});
  return entry;
}

void Replays::forget_recordings() {
  for (Entry& entry : entries_) entry.replay = nullptr;
}

}  // namespace tegula::gpu
