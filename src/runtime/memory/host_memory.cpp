// Large blocks lie on huge pages. The system must clear fresh ones, which takes longer than most uses of them, so the
// last few that were freed are kept: a model's outputs, or the weights that it has just packed.

#include "runtime/memory/host_memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <mutex>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "runtime/memory/control_groups.hpp"

namespace tegula::runtime {
namespace {

constexpr size_t cache_line = 64;
constexpr size_t huge_page = size_t{2} << 20U;
constexpr size_t most_kept = 4;
constexpr size_t most_kept_bytes = size_t{128} << 20U;
// What may stay when none of it suits, and so adds to the process's peak.
constexpr size_t most_kept_unwanted = size_t{12} << 20U;

struct Allocation {
  void* memory = nullptr;
  size_t bytes = 0;
};

class Shelf {
 public:
  Shelf() { kept_.reserve(most_kept + 1); }

  Allocation take(size_t bytes) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find_if(
        kept_, [&](const Allocation& block) { return block.bytes >= bytes && block.bytes / 5 * 4 <= bytes; });
    if (found == kept_.end()) {
      trim(most_kept_unwanted);
      return {};
    }
    const Allocation block = *found;
    kept_.erase(found);
    bytes_ -= block.bytes;
    return block;
  }

  void keep(const Allocation& block) {
    if (block.bytes > most_kept_bytes) return std::free(block.memory);
    const std::lock_guard lock(mutex_);
    kept_.insert(kept_.begin(), block);
    bytes_ += block.bytes;
    trim(most_kept_bytes);
  }

 private:
  void trim(size_t limit) {
    for (; kept_.size() > most_kept || bytes_ > limit; kept_.pop_back()) {
      bytes_ -= kept_.back().bytes;
      std::free(kept_.back().memory);
    }
  }

  std::mutex mutex_;
  std::vector<Allocation> kept_;  // the latest first
  size_t bytes_ = 0;
};

// The number after the label, in a file of the system's. With no label, its first word.
double number_in(const std::filesystem::path& file, std::string_view label, double otherwise) {
  std::ifstream stream(file);
  for (std::string word; !label.empty() && stream >> word && word != label;) {
  }
  double number = 0;
  return stream >> number ? number : otherwise;
}

}  // namespace

// Most of what a control group is charged for is the cache of files, which gives way, so only this process's own memory
// is taken off its limit.
double available_memory(const std::string& root) {
  constexpr double unlimited = std::numeric_limits<double>::infinity(), kilobyte = 1024;
  const double own = number_in(root + "/proc/self/status", "RssAnon:", 0) * kilobyte;
  double memory = number_in(root + "/proc/meminfo", "MemAvailable:", unlimited) * kilobyte;
  double swap = number_in(root + "/proc/meminfo", "SwapFree:", 0) * kilobyte;
  double both = unlimited;  // version 1 limits swap only as part of the sum
  for (const ControlGroup& group : control_groups("memory", root)) {
    const auto limit = [&](const char* name) { return number_in(group.folder / name, "", unlimited); };
    memory = std::min(memory, limit(group.is_version_2 ? "memory.max" : "memory.limit_in_bytes") - own);
    if (group.is_version_2) swap = std::min(swap, limit("memory.swap.max"));
    else both = std::min(both, limit("memory.memsw.limit_in_bytes") - own);
  }
  return std::clamp(both, 0.0, std::max(memory, 0.0) + swap);
}

void require_memory(double bytes, std::string_view what) {
  constexpr double megabyte = 1 << 20;
  // Asking the system takes longer than a small model's run.
  if (bytes <= most_kept_bytes) return;
  if (const double available = available_memory(); bytes > available)
    fail(ErrorKind::device, "out of memory: {} needs {:.0f} MB, but {:.0f} MB are available", what, bytes / megabyte,
         available / megabyte);
}

std::shared_ptr<void> allocate_host(size_t bytes) {
  static auto* const shelf = new Shelf;  // never destroyed, since a static Buffer may outlive it
  const bool is_large = bytes >= huge_page;
  Allocation block = is_large ? shelf->take(bytes) : Allocation();
  if (block.memory == nullptr) {
    block.bytes = std::max<size_t>(bytes, 1);
    if (posix_memalign(&block.memory, is_large ? huge_page : cache_line, block.bytes) != 0) return nullptr;
    if (is_large) madvise(block.memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);
  }
  if (!is_large) return {block.memory, std::free};
  return {block.memory, [block](void* /*memory*/) { shelf->keep(block); }};
}

}  // namespace tegula::runtime
