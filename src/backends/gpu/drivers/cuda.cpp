// NVIDIA's GPUs, through the driver API and each device's primary context, which PyTorch uses too.

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <mutex>

#include "backends/gpu/drivers/cuda_api.hpp"
#include "backends/gpu/drivers/cuda_stream.hpp"
#include "backends/gpu/drivers/nvrtc.hpp"
#include "base/error.hpp"

namespace tegula::gpu {
namespace {

using cuda::api;
using cuda::Current;
using cuda::owned;

// The driver's own numbers.
constexpr int out_of_memory = 2;
constexpr int processor_count = 16, major_version = 75, minor_version = 76, shared_bytes_on_request = 97;
constexpr int most_dynamic_shared_bytes = 8;
constexpr unsigned portable = 1;

class CudaDriver final : public Driver {
 public:
  explicit CudaDriver(int index) {
    api().check(api().DeviceGet(&device_, index), "open the device");
    const auto attribute = [&](int which) {
      int value = 0;
      api().check(api().DeviceGetAttribute(&value, which, device_), "describe the device");
      return value;
    };
    dialect = Dialect::cuda(10 * attribute(major_version) + attribute(minor_version));
    dialect.shared_bytes = attribute(shared_bytes_on_request);
    dialect.processors = attribute(processor_count);
    size_t bytes = 0;
    char name[256] = {};
    api().check(api().DeviceTotalMem(&bytes, device_), "describe the device");
    api().check(api().DeviceGetName(name, sizeof name, device_), "describe the device");
    memory_bytes = static_cast<int64_t>(bytes);
    model = name;
    if (char address[32]; api().DeviceGetPCIBusId(address, sizeof address, device_) == 0) bus = address;
    compiler_ = std::make_unique<CudaCompiler>(dialect.architecture, api().release);
    version = compiler_->description();
    description = fmt::format("{} (sm_{}), {} multiprocessors, {} GiB, {}", name, dialect.architecture,
                              dialect.processors, memory_bytes >> 30, version);
  }

  std::string compile(const std::string& source) const override { return compiler_->compile(source); }

  std::shared_ptr<const Kernels> load(const Program& program) const override {
    const Current current(context());
    void* module = nullptr;
    api().check(api().ModuleLoadData(&module, program.code.data()), "load a kernel");
    auto kernels = std::make_shared<cuda::Module>();
    kernels->handle = owned(module, api().ModuleUnload, context());
    for (const PhaseShape& phase : program.phases) {
      const std::string name = program.symbol(kernels->functions.size());
      api().check(api().ModuleGetFunction(&kernels->functions.emplace_back(), module, name.c_str()), "load a kernel");
      api().check(api().FuncSetAttribute(kernels->functions.back(), most_dynamic_shared_bytes,
                                         static_cast<int>(phase.shared_bytes)),
                  "give a kernel its shared memory");
    }
    return kernels;
  }

  std::unique_ptr<Stream> make_stream() const override {
    return cuda::make_stream(context(), dialect.starts_early(),
                             dialect.is_timed ? allocate_pinned(cuda::bytes_of_starts) : nullptr);
  }

  std::byte* allocate(int64_t bytes) override {
    const Current current(context());
    std::byte* memory = nullptr;
    const int status = api().MemAlloc(&memory, bytes);
    if (status == out_of_memory) return nullptr;
    api().check(status, "allocate memory");
    return memory;
  }

  void release(std::byte* memory) override {
    const Current current(context());
    api().MemFree(memory);
  }

  std::shared_ptr<void> allocate_pinned(int64_t bytes) const override {
    const Current current(context());
    void* memory = nullptr;
    api().check(api().MemHostAlloc(&memory, std::max<int64_t>(bytes, 1), portable), fmt::format("pin {} bytes", bytes));
    std::memset(memory, 0, bytes);
    return owned(memory, api().MemFreeHost, context());
  }

  std::unique_ptr<Capture> capture_on(void* stream) const override { return cuda::capture_on(context(), stream); }
  void free_what_graphs_kept() const override { cuda::free_what_graphs_kept(); }

 private:
  // Listing the device does not need one, which takes time and memory.
  void* context() const {
    std::call_once(has_context_,
                   [&] { api().check(api().DevicePrimaryCtxRetain(&context_, device_), "open the device"); });
    return context_;
  }

  int device_ = 0;
  std::unique_ptr<CudaCompiler> compiler_;
  mutable std::once_flag has_context_;
  mutable void* context_ = nullptr;
};

}  // namespace

int count_cuda_devices() {
  int count = 0;
  api().check(api().DeviceGetCount(&count), "count its devices");
  return count;
}

std::unique_ptr<Driver> open_cuda(int index) { return std::make_unique<CudaDriver>(index); }

}  // namespace tegula::gpu
