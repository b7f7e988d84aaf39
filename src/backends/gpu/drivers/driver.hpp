#pragma once

// What CUDA and OpenCL each provide. All of it is safe from many threads, but that a stream serves one at a time.

#include <memory>
#include <optional>
#include <span>

#include "backends/gpu/dialect.hpp"
#include "backends/gpu/program.hpp"

namespace tegula::gpu {

// A program that is ready to run.
class Kernels {
 public:
  virtual ~Kernels() = default;
};

struct Call {
  struct Value {
    Word word;
    bool is_address;
  };

  struct Tensor {
    TensorMap box;
    Word address = 0;
    TensorMap::Numbers extents = {}, strides = {};  // in the box's order; strides in bytes
  };

  std::shared_ptr<const Kernels> kernels;
  size_t phase = 0;
  PhaseShape shape;
  int64_t blocks = 0;
  std::vector<Value> arguments;
  std::vector<Tensor> tensors = {};
};

// Calls that can be launched again and again.
class Recording {
 public:
  virtual ~Recording() = default;
  virtual void launch() = 0;
  // By the same kernel with other addresses. Earlier launches keep theirs.
  virtual void replace(size_t index, Call call) = 0;
};

// While it lives, its thread launches on a stream that is capturing someone else's CUDA graph.
class Capture {
 public:
  virtual ~Capture() = default;
  // For as long as the graph can be launched.
  virtual void keep(std::shared_ptr<const void> resource) = 0;
};

// Does its work in order. Only `finish` waits for it, and the host's memory must stay until then.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual void launch(std::span<const Call> calls) = 0;
  // For calls that have been launched once. It launches them on this stream, perhaps faster.
  virtual std::unique_ptr<Recording> record(std::vector<Call> calls);
  virtual void upload(std::byte* device, const std::byte* host, int64_t bytes) = 0;
  virtual void download(std::byte* host, const std::byte* device, int64_t bytes) = 0;
  virtual void copy(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  virtual void clear(std::byte* device, int64_t bytes) = 0;
  virtual void finish() = 0;
  // If the dialect is timed: the start and end of each of the calls that have just finished, in the device's
  // nanoseconds.
  virtual std::vector<std::pair<int64_t, int64_t>> times(size_t calls) = 0;

  // Only CUDA has these. Between the first two, the work goes on a stream of the caller's instead.
  virtual void visit(void* /*stream*/, bool /*is_capturing*/) {}
  virtual void leave() noexcept {}
  // Holds back later work, but not the host, until what the visitor has left behind is done.
  virtual void follow(const Stream& /*visitor*/) {}
};

class Driver {
 public:
  virtual ~Driver() = default;

  Dialect dialect;
  std::string description;
  std::string version;  // of all that decides what `compile` makes
  int64_t memory_bytes = 0;
  std::string model;
  std::optional<std::string> installed_release;  // of the driver itself
  std::string bus;                               // the PCI address, if NVML knows the device

  virtual std::string compile(const std::string& source) const = 0;
  virtual std::shared_ptr<const Kernels> load(const Program& program) const = 0;
  virtual std::unique_ptr<Stream> make_stream() const = 0;
  // Null if there is no room.
  virtual std::byte* allocate(int64_t bytes) = 0;
  virtual void release(std::byte* memory) = 0;
  virtual std::shared_ptr<void> allocate_pinned(int64_t bytes) const = 0;

  // Only CUDA has these. Null unless the stream is capturing.
  virtual std::unique_ptr<Capture> capture_on(void* /*stream*/) const { return nullptr; }
  virtual void free_what_graphs_kept() const {}
};

// These throw a device error that says what is missing.
int count_cuda_devices();
std::unique_ptr<Driver> open_cuda(int index);
int count_opencl_devices();
std::unique_ptr<Driver> open_opencl(int index);

}  // namespace tegula::gpu
