#include "backends/gpu/drivers/replays.hpp"

#include <algorithm>

namespace tegula::gpu {
namespace {

constexpr size_t most_entries = 16;
// Changing a launch takes about as long as making it. So a list most of whose addresses go back and forth, as for two
// copies of a model, gets up to this many entries.
constexpr size_t most_alike = 4, few_launches = 4;

bool differs_only_in_addresses(const Replays::Entry::Launch& kept, const runtime::Launch& launch) {
  for (size_t word = 0; word < kept.words.size(); ++word)
    if (!kept.is_address[word] && kept.words[word] != launch.words[word]) return false;
  return true;
}

// Nothing if more than addresses differ.
std::optional<std::vector<size_t>> moved_launches(const Replays::Entry& entry,
                                                  std::span<const runtime::Launch> launches) {
  if (entry.launches.size() != launches.size()) return std::nullopt;
  std::vector<size_t> moved;
  for (size_t index = 0; index < launches.size(); ++index) {
    const Replays::Entry::Launch& kept = entry.launches[index];
    const runtime::Launch& launch = launches[index];
    if (kept.code != launch.executable->code || kept.tasks != launch.tasks ||
        kept.is_independent != launch.is_independent)
      return std::nullopt;
    if (kept.words == launch.words) continue;
    if (!differs_only_in_addresses(kept, launch)) return std::nullopt;
    moved.push_back(index);
  }
  return moved;
}

std::vector<bool> addresses_among_words(const ir::Module& module) {
  std::vector<bool> is_address;
  for (const auto& parameter : module.kernel.body->arguments) {
    is_address.push_back(parameter->type.is_view());
    is_address.resize(is_address.size() + 2 * parameter->type.rank());
  }
  return is_address;
}

}  // namespace

Replays::Entry& Replays::entry_for(std::span<const runtime::Launch> launches, bool asserts,
                                   std::vector<size_t>& moved) {
  auto nearest = entries_.end();
  size_t alike = 0;
  for (auto entry = entries_.begin(); entry != entries_.end() && (alike == 0 || !moved.empty()); ++entry) {
    std::optional<std::vector<size_t>> own =
        entry->asserts == asserts ? moved_launches(*entry, launches) : std::nullopt;
    if (own && (alike++ == 0 || own->size() < moved.size()))
      std::tie(nearest, moved) = std::pair(entry, std::move(*own));
  }
  if (alike > 0 && (moved.size() <= std::max(few_launches, launches.size() / 4) || alike >= most_alike)) {
    entries_.splice(entries_.begin(), entries_, nearest);
    for (const size_t index : moved) nearest->launches[index].words = launches[index].words;
    return *nearest;
  }

  moved.clear();
  if (entries_.size() == most_entries) entries_.pop_back();
  Entry& entry = entries_.emplace_front(Entry{.launches = {}, .asserts = asserts});
  for (const runtime::Launch& launch : launches)
    entry.launches.push_back({launch.executable->code, launch.words, launch.tasks,
                              addresses_among_words(launch.executable->module), launch.is_independent});
  return entry;
}

void Replays::forget_recordings() {
  for (Entry& entry : entries_) entry.recording = nullptr;
}

}  // namespace tegula::gpu
