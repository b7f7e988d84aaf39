#include "backends/sim/memory.hpp"

#include <bit>
#include <cstdlib>
#include <cstring>

#include "base/error.hpp"

namespace tegula::sim {
namespace {

static_assert(alignof(std::max_align_t) >= runtime::buffer_alignment);

// Only the pages that are touched take memory.
std::byte* zeros(int64_t bytes) {
  void* const memory = std::calloc(static_cast<size_t>(std::max<int64_t>(bytes, 1)), 1);
  if (memory == nullptr)
    fail(ErrorKind::device, "out of memory: the host cannot hold {} more bytes for a simulated device", bytes);
  return static_cast<std::byte*>(memory);
}

ByteRange range_of(const std::byte* first, int64_t bytes) {
  return {std::bit_cast<std::uintptr_t>(first), std::bit_cast<std::uintptr_t>(first + bytes)};
}

}  // namespace

std::shared_ptr<std::byte> OwnMemory::allocate(int64_t bytes, Space space) {
  const int64_t taken = space == Space::global ? bytes : 0;
  std::unique_lock lock(account_->mutex);
  if (taken > account_->free_bytes) return nullptr;
  std::byte* const memory = zeros(bytes);
  account_->free_bytes -= taken;
  lock.unlock();
  return {memory, [account = account_, taken](std::byte* freed) {
            std::free(freed);
            const std::lock_guard guard(account->mutex);
            account->free_bytes += taken;
          }};
}

int64_t OwnMemory::free_bytes() const {
  const std::lock_guard lock(account_->mutex);
  return account_->free_bytes;
}

std::shared_ptr<void> OwnMemory::allocate_pinned(int64_t bytes) {
  const auto mark = [account = account_, bytes](const std::byte* first, bool pinned) {
    const std::lock_guard lock(account->mutex);
    account->pinned.update(range_of(first, bytes), [&](bool& value) { value = pinned; });
  };
  const std::shared_ptr<std::byte> memory(zeros(bytes), [mark](std::byte* freed) {
    mark(freed, false);
    std::free(freed);
  });
  mark(memory.get(), true);
  return memory;
}

bool OwnMemory::is_pinned(const std::byte* host) const {
  const std::lock_guard lock(account_->mutex);
  bool pinned = false;
  account_->pinned.visit(range_of(host, 1), [&](ByteRange /*byte*/, bool value) { pinned = value; });
  return pinned;
}

void OwnMemory::upload(std::span<const Run> runs) {
  for (const Run& run : runs) std::memcpy(run.device, run.host, static_cast<size_t>(run.bytes));
}

void OwnMemory::download(std::span<const Run> runs) {
  for (const Run& run : runs) std::memcpy(run.host, run.device, static_cast<size_t>(run.bytes));
}

void OwnMemory::copy(const runtime::BufferState& to, const runtime::BufferState& from) {
  runtime::copy_despite_overlap(to, from);
}

void OwnMemory::fill(const runtime::BufferState& to, Word word) { runtime::fill_elements(to, word); }

}  // namespace tegula::sim
