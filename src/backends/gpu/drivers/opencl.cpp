// Any device with OpenCL 1.2. Its buffers have no addresses, so each gets a made-up range of them.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>

#include "backends/gpu/drivers/driver.hpp"
#include "backends/gpu/drivers/library.hpp"
#include "base/error.hpp"
#include "runtime/memory/buffer.hpp"

namespace tegula::gpu {
namespace {

// The low bits of an address are the offset in a buffer.
constexpr int offset_bits = 40;
// A driver keeps some for itself, and a processor's would not fit its cache.
constexpr int64_t most_shared_bytes = 47 << 10;

struct Opencl {
  Library library{"the OpenCL loader", "libOpenCL.so.1"};
#define TEGULA_IMPORT(name) decltype(&cl##name) name = library.find<decltype(cl##name)>("cl" #name)
  TEGULA_IMPORT(GetPlatformIDs);
  TEGULA_IMPORT(GetDeviceIDs);
  TEGULA_IMPORT(GetDeviceInfo);
  TEGULA_IMPORT(CreateContext);
  TEGULA_IMPORT(CreateCommandQueue);
  TEGULA_IMPORT(ReleaseCommandQueue);
  TEGULA_IMPORT(CreateProgramWithSource);
  TEGULA_IMPORT(BuildProgram);
  TEGULA_IMPORT(GetProgramBuildInfo);
  TEGULA_IMPORT(ReleaseProgram);
  TEGULA_IMPORT(CreateKernel);
  TEGULA_IMPORT(ReleaseKernel);
  TEGULA_IMPORT(SetKernelArg);
  TEGULA_IMPORT(CreateBuffer);
  TEGULA_IMPORT(ReleaseMemObject);
  TEGULA_IMPORT(EnqueueNDRangeKernel);
  TEGULA_IMPORT(EnqueueWriteBuffer);
  TEGULA_IMPORT(EnqueueReadBuffer);
  TEGULA_IMPORT(EnqueueCopyBuffer);
  TEGULA_IMPORT(EnqueueFillBuffer);
  TEGULA_IMPORT(Finish);
  TEGULA_IMPORT(GetEventProfilingInfo);
  TEGULA_IMPORT(ReleaseEvent);
#undef TEGULA_IMPORT
  std::vector<cl_device_id> devices;  // GPUs first

  Opencl() {
    cl_uint count = 0;
    GetPlatformIDs(0, nullptr, &count);
    std::vector<cl_platform_id> platforms(count);
    GetPlatformIDs(count, platforms.data(), nullptr);
    for (const cl_device_type type : {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR, CL_DEVICE_TYPE_CPU})
      for (cl_platform_id platform : platforms) {
        if (GetDeviceIDs(platform, type, 0, nullptr, &count) != CL_SUCCESS) continue;
        devices.resize(devices.size() + count);
        GetDeviceIDs(platform, type, count, &devices[devices.size() - count], nullptr);
      }
    if (devices.empty()) fail(ErrorKind::device, "no OpenCL driver has a device");
  }
};

const Opencl& opencl() {
  static const auto* const instance = new Opencl;
  return *instance;
}

void check(cl_int status, std::string_view action) {
  const bool is_full = status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY;
  if (status != CL_SUCCESS)
    fail(ErrorKind::device, "OpenCL could not {}: {}error {}", action, is_full ? "out of memory, " : "", status);
}

// Calls a function whose last parameter takes the status.
template <class Function, class... Values>
auto create(std::string_view action, Function function, Values... values) {
  cl_int status = CL_SUCCESS;
  const auto handle = function(values..., &status);
  check(status, action);
  return handle;
}

template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

class Buffers {
 public:
  struct Place {
    cl_mem buffer;
    size_t offset;
  };

  std::byte* add(cl_mem buffer) {
    const std::lock_guard lock(mutex_);
    uint64_t number = 1;
    for (auto taken = buffers_.begin(); taken != buffers_.end() && taken->first == number; ++taken) ++number;
    buffers_[number] = buffer;
    return std::bit_cast<std::byte*>(number << offset_bits);
  }

  cl_mem remove(const std::byte* address) {
    const std::lock_guard lock(mutex_);
    return buffers_.extract(std::bit_cast<uint64_t>(address) >> offset_bits).mapped();
  }

  // An empty view may have any address, and gets no buffer.
  Place find(const void* address) const {
    const std::lock_guard lock(mutex_);
    const auto bits = std::bit_cast<uint64_t>(address);
    const auto found = buffers_.find(bits >> offset_bits);
    return {found != buffers_.end() ? found->second : nullptr, bits % (uint64_t{1} << offset_bits)};
  }

 private:
  mutable std::mutex mutex_;
  std::map<uint64_t, cl_mem> buffers_;
};

struct OpenclKernels final : Kernels {
  Owned<cl_program> program;
  std::vector<Owned<cl_kernel>> kernels;
  mutable std::mutex mutex;  // a kernel holds its arguments
};

class OpenclStream final : public Stream {
 public:
  OpenclStream(cl_context context, cl_device_id device, const Buffers& buffers, bool is_timed)
      : context_(context),
        queue_(create("make a queue", opencl().CreateCommandQueue, context, device,
                      is_timed ? CL_QUEUE_PROFILING_ENABLE : 0),
               opencl().ReleaseCommandQueue),
        buffers_(buffers),
        is_timed_(is_timed) {}

  void launch(std::span<const Call> calls) override {
    events_.clear();
    for (const Call& call : calls) {
      const auto& kernels = static_cast<const OpenclKernels&>(*call.kernels);
      cl_kernel kernel = kernels.kernels[call.phase].get();
      const std::lock_guard lock(kernels.mutex);
      const Owned<cl_mem> table = pass_arguments(call, kernel);
      const size_t local = call.shape.threads, global = local * call.blocks;
      cl_event event = nullptr;
      check(opencl().EnqueueNDRangeKernel(queue_.get(), kernel, 1, nullptr, &global, &local, 0, nullptr,
                                          is_timed_ ? &event : nullptr),
            "launch a kernel");
      if (is_timed_) events_.emplace_back(event, opencl().ReleaseEvent);
    }
  }

  void upload(std::byte* device, const std::byte* host, int64_t bytes) override {
    auto [buffer, offset] = buffers_.find(device);
    check(opencl().EnqueueWriteBuffer(queue_.get(), buffer, CL_FALSE, offset, bytes, host, 0, nullptr, nullptr),
          "upload");
  }
  void download(std::byte* host, const std::byte* device, int64_t bytes) override {
    auto [buffer, offset] = buffers_.find(device);
    check(opencl().EnqueueReadBuffer(queue_.get(), buffer, CL_FALSE, offset, bytes, host, 0, nullptr, nullptr),
          "download");
  }
  void copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    const Buffers::Place target = buffers_.find(to), source = buffers_.find(from);
    check(opencl().EnqueueCopyBuffer(queue_.get(), source.buffer, target.buffer, source.offset, target.offset, bytes, 0,
                                     nullptr, nullptr),
          "copy");
  }
  void clear(std::byte* device, int64_t bytes) override {
    auto [buffer, offset] = buffers_.find(device);
    const Word zero = 0;
    const size_t pattern = (offset | bytes) % sizeof zero == 0 ? sizeof zero : 1;
    check(opencl().EnqueueFillBuffer(queue_.get(), buffer, &zero, pattern, offset, bytes, 0, nullptr, nullptr),
          "clear memory");
  }
  void finish() override { check(opencl().Finish(queue_.get()), "finish its work"); }

  std::vector<std::pair<int64_t, int64_t>> times(size_t /*calls*/) override {
    const auto time_of = [](const Owned<cl_event>& event, cl_profiling_info which) {
      cl_ulong time = 0;
      check(opencl().GetEventProfilingInfo(event.get(), which, sizeof time, &time, nullptr), "time a kernel");
      return static_cast<int64_t>(time);
    };
    std::vector<std::pair<int64_t, int64_t>> all;
    for (const Owned<cl_event>& event : events_)
      all.emplace_back(time_of(event, CL_PROFILING_COMMAND_START), time_of(event, CL_PROFILING_COMMAND_END));
    return all;
  }

 private:
  // Gives the table of numbers, if the kernel takes one. Once that is in the queue, the driver keeps it alive.
  Owned<cl_mem> pass_arguments(const Call& call, cl_kernel kernel) const {
    cl_uint index = 0;
    const auto pass = [&](const void* value) {
      check(opencl().SetKernelArg(kernel, index++, sizeof(Word), value), "pass an argument");
    };
    std::vector<size_t> numbers;
    for (const auto& [word, is_address] : call.arguments) {
      const Buffers::Place place =
          is_address ? buffers_.find(std::bit_cast<void*>(word)) : Buffers::Place{nullptr, size_t(word)};
      if (is_address) pass(static_cast<const void*>(&place.buffer));
      if (call.shape.has_number_table) numbers.push_back(place.offset);
      else pass(&place.offset);
    }
    if (numbers.empty()) return nullptr;
    cl_mem table = create("pass a kernel's numbers", opencl().CreateBuffer, context_,
                          CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, numbers.size() * sizeof(Word), numbers.data());
    Owned<cl_mem> owned(table, opencl().ReleaseMemObject);
    pass(static_cast<const void*>(&table));
    return owned;
  }

  cl_context context_;
  Owned<cl_command_queue> queue_;
  const Buffers& buffers_;
  bool is_timed_;
  std::vector<Owned<cl_event>> events_;  // of the last launch
};

class OpenclDriver final : public Driver {
 public:
  explicit OpenclDriver(int index) : device_(opencl().devices.at(index)) {
    dialect.shared_bytes = std::min<int64_t>(number<cl_ulong>(CL_DEVICE_LOCAL_MEM_SIZE), most_shared_bytes);
    dialect.most_threads = static_cast<int64_t>(number<size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE));
    dialect.most_parameters = static_cast<int64_t>(number<size_t>(CL_DEVICE_MAX_PARAMETER_SIZE) / sizeof(Word));
    dialect.has_f64 = number<cl_device_fp_config>(CL_DEVICE_DOUBLE_FP_CONFIG) != 0;
    dialect.processors = static_cast<int>(number<cl_uint>(CL_DEVICE_MAX_COMPUTE_UNITS));
    dialect.is_emulated = text(CL_DEVICE_VERSION).find("PoCL") != std::string::npos;
    // PoCL can take time exponential in the number of barriers once its front end has optimised the branches round
    // them.
    if (dialect.is_emulated) options_ += " -cl-opt-disable";
    memory_bytes = static_cast<int64_t>(number<cl_ulong>(CL_DEVICE_GLOBAL_MEM_SIZE));
    version = text(CL_DRIVER_VERSION);
    model = text(CL_DEVICE_NAME);
    installed_release = text(CL_DRIVER_VERSION);
    description = fmt::format("{} ({}), {} compute units, {} GiB", text(CL_DEVICE_NAME), text(CL_DEVICE_VERSION),
                              dialect.processors, memory_bytes >> 30);
    if ((number<cl_device_fp_config>(CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0)
      options_ += " -cl-fp32-correctly-rounded-divide-sqrt";
  }

  // The drivers keep caches of their own.
  std::string compile(const std::string& source) const override { return source; }

  std::shared_ptr<const Kernels> load(const Program& program) const override {
    auto loaded = std::make_shared<OpenclKernels>();
    if (program.phases.empty()) return loaded;
    const char* source = program.code.c_str();
    cl_program built = create("read a kernel", opencl().CreateProgramWithSource, context(), 1, &source, nullptr);
    loaded->program.reset(built, opencl().ReleaseProgram);
    if (opencl().BuildProgram(built, 1, &device_, options_.c_str(), nullptr, nullptr) != CL_SUCCESS) {
      size_t size = 0;
      opencl().GetProgramBuildInfo(built, device_, CL_PROGRAM_BUILD_LOG, 0, nullptr, &size);
      std::string log(size, '\0');
      opencl().GetProgramBuildInfo(built, device_, CL_PROGRAM_BUILD_LOG, size, log.data(), nullptr);
      fail(ErrorKind::device, "{} could not compile a kernel:\n{}", text(CL_DEVICE_NAME), log.c_str());
    }
    for (size_t phase = 0; phase < program.phases.size(); ++phase)
      loaded->kernels.emplace_back(create("load a kernel", opencl().CreateKernel, built, program.symbol(phase).c_str()),
                                   opencl().ReleaseKernel);
    return loaded;
  }

  std::unique_ptr<Stream> make_stream() const override {
    return std::make_unique<OpenclStream>(context(), device_, buffers_, dialect.is_timed);
  }

  std::byte* allocate(int64_t bytes) override {
    cl_mem buffer = opencl().CreateBuffer(context(), CL_MEM_READ_WRITE, bytes, nullptr, nullptr);
    return buffer != nullptr ? buffers_.add(buffer) : nullptr;
  }
  void release(std::byte* memory) override { opencl().ReleaseMemObject(buffers_.remove(memory)); }
  // OpenCL 1.2 has no way to ask for it.
  std::shared_ptr<void> allocate_pinned(int64_t bytes) const override {
    return runtime::state_of(Buffer({bytes}, u8)).owner;
  }

 private:
  template <class Number>
  Number number(cl_device_info which) const {
    Number value{};
    check(opencl().GetDeviceInfo(device_, which, sizeof value, &value, nullptr), "describe the device");
    return value;
  }
  std::string text(cl_device_info which) const { return number<std::array<char, 1024>>(which).data(); }

  cl_context context() const {
    std::call_once(has_context_, [&] {
      context_ = create("open the device", opencl().CreateContext, nullptr, 1, &device_, nullptr, nullptr);
    });
    return context_;
  }

  cl_device_id device_;
  std::string options_ = "-cl-std=CL1.2 -w";
  Buffers buffers_;
  mutable std::once_flag has_context_;
  mutable cl_context context_ = nullptr;
};

}  // namespace

int count_opencl_devices() { return static_cast<int>(opencl().devices.size()); }
std::unique_ptr<Driver> open_opencl(int index) { return std::make_unique<OpenclDriver>(index); }

}  // namespace tegula::gpu
