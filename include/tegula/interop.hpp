#pragma once

// For a framework or another language, which has its own memory, threads and streams.

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "tegula/queue.hpp"

namespace tegula {

// A cudaStream_t of the device's primary context. The Buffers that go with one wrap the device's memory, and serve no
// other call.
struct CudaStream {
  void* handle = nullptr;
  // Whether a failed check is a device-side assert, which ends the CUDA context. The host then need not wait for it.
  bool asserts = false;
  // If it is set, a model takes the memory for its activations from here in each call, and keeps none. That memory must
  // start on a 256-byte boundary, and serve no other work until the call's is done.
  std::function<void*(std::int64_t bytes)> allocate = {};
};

// Gives the caller's buffer for the output at this index, which must have this type and shape.
using OutputSource = std::function<Buffer(std::size_t index, DType type, const Shape& shape)>;

// As Queue::submit takes them.
struct KernelArgument {
  KernelArgument(Buffer buffer) : value(std::move(buffer)) {}
  KernelArgument(std::vector<Buffer> list) : value(std::move(list)) {}
  template <Element T>
  KernelArgument(T number) : value(detail::number(number)) {}

  detail::Argument value;
};

// Blocks, and runs on the calling thread unless the device has memory of its own. With a stream, launches there.
TEGULA_API void run_now(const Device& device, const Kernel& kernel, std::span<const KernelArgument> arguments,
                        std::optional<CudaStream> stream = {});

// Whether the kernel may write its argument at this index: whether that is for an Out, an InOut or Args.
TEGULA_API bool may_write(const Kernel& kernel, std::size_t index);

// Call this in a program that has OpenMP loops of its own. Kernels on the cpu then run on OpenMP's threads, which would
// otherwise compete with Tegula's for the cores.
TEGULA_API void share_openmp_threads();

struct HostMemory {
  const void* data = nullptr;  // the element whose indices are all 0
  Shape strides;               // in elements
  bool writable = false;
};

// Waits for the kernels that write the buffer, which must not be packed. Write there only if no kernel will read it.
TEGULA_API HostMemory host_memory(const Buffer& buffer);

}  // namespace tegula
