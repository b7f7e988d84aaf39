#pragma once

#include "backends/gpu/drivers/pool.hpp"
#include "runtime/launch/program.hpp"
#include "runtime/memory/device_memory.hpp"

namespace tegula::gpu {

class Memory final : public runtime::DeviceMemory {
 public:
  Memory(const runtime::Backend& backend, Pool& pool);

  std::shared_ptr<std::byte> allocate(int64_t bytes, Space space) override;
  int64_t free_bytes() const override { return pool_.free_bytes(); }
  std::shared_ptr<void> allocate_pinned(int64_t bytes) override { return pool_.driver().allocate_pinned(bytes); }

  void upload(std::span<const Run> runs) override;
  void download(std::span<const Run> runs) override;
  void copy(const runtime::BufferState& to, const runtime::BufferState& from) override;
  void fill(const runtime::BufferState& to, Word word) override;

  std::byte* lend_arena(int64_t bytes) override;
  void keep_for_replays(const Buffer& buffer) override;

 private:
  // Work that is `immediate` is done now, even if the caller's stream is capturing.
  void on_stream(const std::function<void(Stream&)>& work, bool is_immediate) const;

  const runtime::Backend& backend_;
  Pool& pool_;
  runtime::Program mover_;  // copies between any strides
};

}  // namespace tegula::gpu
