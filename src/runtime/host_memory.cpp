// Large blocks lie on huge pages. The system must clear fresh ones, which takes longer than most uses of them, so the
// last few that were freed are kept: a model's outputs, or the weights that it has just packed.

#include "runtime/host_memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <vector>

namespace tegula::runtime {
namespace {

constexpr size_t cache_line = 64;
constexpr size_t huge_page = size_t{2} << 20U;
constexpr size_t most_kept = 4;
constexpr size_t most_kept_bytes = size_t{128} << 20U;
// What may stay when none of it suits, and so adds to the process's peak.
constexpr size_t most_kept_unwanted = size_t{12} << 20U;

struct Block {
  void* memory = nullptr;
  size_t bytes = 0;
};

class Shelf {
 public:
  Shelf() { kept_.reserve(most_kept + 1); }

  Block take(size_t bytes) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find_if(
        kept_, [&](const Block& block) { return block.bytes >= bytes && block.bytes / 5 * 4 <= bytes; });
    if (found == kept_.end()) {
      trim(most_kept_unwanted);
      return {};
    }
    const Block block = *found;
    kept_.erase(found);
    bytes_ -= block.bytes;
    return block;
  }

  void keep(const Block& block) {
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
  std::vector<Block> kept_;  // the latest first
  size_t bytes_ = 0;
};

}  // namespace

std::shared_ptr<void> allocate_host(size_t bytes) {
  static auto* const shelf = new Shelf;  // never destroyed, since a static Buffer may outlive it
  const bool is_large = bytes >= huge_page;
  Block block = is_large ? shelf->take(bytes) : Block();
  if (block.memory == nullptr) {
    block.bytes = std::max<size_t>(bytes, 1);
    if (posix_memalign(&block.memory, is_large ? huge_page : cache_line, block.bytes) != 0) return nullptr;
    if (is_large) madvise(block.memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);
  }
  if (!is_large) return {block.memory, std::free};
  return {block.memory, [block](void* /*memory*/) { shelf->keep(block); }};
}

}  // namespace tegula::runtime
