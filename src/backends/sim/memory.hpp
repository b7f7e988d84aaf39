#pragma once

// A simulated device's own memory. Its bytes really are apart from the host's, so a missing transfer shows.

#include <mutex>

#include "runtime/memory/device_memory.hpp"

namespace tegula::sim {

class OwnMemory final : public runtime::DeviceMemory {
 public:
  explicit OwnMemory(int64_t capacity) { account_->free_bytes = capacity; }

  std::shared_ptr<std::byte> allocate(int64_t bytes, Space space) override;
  int64_t free_bytes() const override;
  std::shared_ptr<void> allocate_pinned(int64_t bytes) override;
  bool is_pinned(const std::byte* host) const;

  void upload(std::span<const Run> runs) override;
  void download(std::span<const Run> runs) override;
  void copy(const runtime::BufferState& to, const runtime::BufferState& from) override;
  void fill(const runtime::BufferState& to, Word word) override;

 private:
  // Allocations may outlive the device.
  struct Account {
    std::mutex mutex;
    int64_t free_bytes = 0;
    RangeMap<bool> pinned;
  };

  std::shared_ptr<Account> account_ = std::make_shared<Account>();
};

}  // namespace tegula::sim
