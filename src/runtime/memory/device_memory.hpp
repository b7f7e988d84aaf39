#pragma once

// What a back end implements if its kernels cannot use the host's memory.

#include <atomic>
#include <memory>
#include <span>

#include "runtime/backend.hpp"
#include "runtime/memory/buffer.hpp"

namespace tegula::runtime {

// Kernels are specialised on this much alignment, so a device's copy of a buffer must agree with the host's in it.
inline constexpr int64_t buffer_alignment = 16;

// The runtime adds offsets to a device's addresses and puts them in launches, but never follows them. Every call may
// come from any thread, and returns once its work is done. What a call that throws would have written is unspecified.
class DeviceMemory {
 public:
  // Bytes that are contiguous on both sides.
  struct Run {
    std::byte* device = nullptr;
    std::byte* host = nullptr;
    int64_t bytes = 0;
  };

  struct Traffic {
    std::atomic<int64_t> transfers = 0;
    std::atomic<int64_t> bytes = 0;

    void add(const Transfer& transfer) {
      ++transfers;
      bytes += transfer.bytes;
    }
  };

  DeviceMemory() = default;
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  virtual ~DeviceMemory() = default;

  // Aligned zeros, or null if global memory has no room. The runtime keeps the account of chip memory.
  virtual std::shared_ptr<std::byte> allocate(int64_t bytes, Space space) = 0;
  virtual int64_t free_bytes() const = 0;
  // Aligned zeros in the host's memory.
  virtual std::shared_ptr<void> allocate_pinned(int64_t bytes) = 0;

  virtual void upload(std::span<const Run> runs) = 0;
  virtual void download(std::span<const Run> runs) = 0;
  // Within the device, in any layouts. The two buffers of a copy may overlap.
  virtual void copy(const BufferState& to, const BufferState& from) = 0;
  virtual void fill(const BufferState& to, Word word) = 0;

  // Memory that serves only the run which this thread is about to launch, if that must not use its usual arena.
  virtual std::byte* lend_arena(int64_t /*bytes*/) { return nullptr; }
  // If the run's launches are being recorded for someone else to replay, the buffer lasts as long as they do.
  virtual void keep_for_replays(const Buffer& /*buffer*/) {}

  Traffic uploaded, downloaded;  // counted by the runtime
};

// These do the work in whichever memory the back end's kernels use, and wait for no other work.

// Row-major and not initialised. Only the device can reach it, so it cannot be submitted.
Buffer allocate_on(const Backend& backend, Shape shape, DType type);
// A dense buffer of the host's, as such a buffer.
Buffer sent_to(const Backend& backend, const Buffer& buffer);
// The reverse, for a buffer in any layout. It may give the same buffer.
Buffer fetched(const Backend& backend, const Buffer& buffer);
void copy_on(const Backend& backend, const BufferState& to, const BufferState& from);
void fill_on(const Backend& backend, const BufferState& to, Word word);

[[noreturn]] void fail_for_room(const Backend& backend, const BufferState& buffer, int64_t bytes, Location where);

}  // namespace tegula::runtime
