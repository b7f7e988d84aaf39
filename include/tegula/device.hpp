#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tegula/buffer.hpp"
#include "tegula/target.hpp"

namespace tegula {

namespace runtime {
class Backend;
}

// 0 leaves a choice to the environment variable named beside it, and then to the machine.
struct DeviceOptions {
  int threads = 0;           // TEGULA_THREADS
  int vector_bits = 0;       // TEGULA_VECTOR_BITS: 128, 256 or 512; any host can run code of any shape
  int vector_registers = 0;  // TEGULA_VECTOR_REGISTERS: 8 to 32
  // These two matter only on a simulated device.
  bool checks = true;             // reports races and the other faults
  bool ignore_addresses = false;  // the compiler also places every Scratch that was given an Address
  int tf32 = 0;  // TEGULA_TF32: 1 lets cuda round the operands of an f32 mma to 11 bits, for its tensor cores
};

struct DeviceStatistics {
  std::int64_t kernels_traced = 0;
  std::int64_t kernels_compiled = 0;  // code was generated
  std::int64_t kernels_loaded = 0;    // code came from the disk cache
  // Between the host and a device that has memory of its own. A transfer counts from when it is queued.
  std::int64_t uploads = 0;
  std::int64_t downloads = 0;
  std::int64_t bytes_uploaded = 0;
  std::int64_t bytes_downloaded = 0;
};

class TEGULA_API Device {
 public:
  // With no name, the one in TEGULA_DEVICE, else the first visible one, which is "cpu" unless TEGULA_VISIBLE_DEVICES
  // says otherwise. "sim:path/to/file.toml" reads that file now.
  explicit Device(const std::string& name = {}, DeviceOptions options = {});

  const std::string& name() const;
  const Target& target() const;
  int threads() const { return threads_; }
  // Counted over the whole process, for all Devices of this name and vector shape.
  DeviceStatistics statistics() const;

 private:
  friend struct detail::Internals;
  Device(std::shared_ptr<runtime::Backend> backend, int threads) : backend_(std::move(backend)), threads_(threads) {}

  std::shared_ptr<runtime::Backend> backend_;
  int threads_;
};

struct DeviceInfo {
  std::string name;
  bool available = false;
  std::string description;  // what it is, or why it is unavailable
};

TEGULA_API std::vector<DeviceInfo> devices();

namespace detail {
TEGULA_API std::shared_ptr<void> pinned_memory(std::int64_t count, DType type, const Device& device);
}

// Zeros in host memory that the device transfers at full speed. Buffer::wrap passes it to kernels and copies.
template <Element T>
std::shared_ptr<T[]> pinned_memory(std::int64_t count, const Device& device) {
  return std::static_pointer_cast<T[]>(detail::pinned_memory(count, dtype_of<T>(), device));
}

// A read-only copy of a constant [..., K, N] buffer, laid out as the device's mma wants its second operand. Kernels
// see the same shape and values.
TEGULA_API Buffer pack(const Buffer& weights, const Device& device = Device());

}  // namespace tegula
