// NVIDIA's GPUs, through the driver API and each device's primary context, which PyTorch uses too.

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <mutex>

#include "backends/gpu/drivers/driver.hpp"
#include "backends/gpu/drivers/library.hpp"
#include "backends/gpu/drivers/nvrtc.hpp"
#include "base/error.hpp"

namespace tegula::gpu {
namespace {

// The driver's own numbers.
constexpr int out_of_memory = 2;
constexpr int processor_count = 16, major_version = 75, minor_version = 76, most_shared_bytes = 97;
constexpr int most_dynamic_shared_bytes = 8;
constexpr unsigned non_blocking = 1, portable = 1, without_timing = 2;
constexpr int capture_in_this_thread = 1;
constexpr int swizzle_128_bytes = 3, promote_to_128_bytes = 2;

// A graph can hold a programmatic dependent launch from CUDA 12.3 on, which gave its edges their data.
constexpr int first_release_with_edge_data = 12030;

constexpr size_t least_in_a_graph = 3;
constexpr size_t most_timed = 1 << 16;  // calls in one launch
constexpr int64_t bytes_of_starts = (most_timed + 1) * sizeof(int64_t);

struct LaunchAttribute {
  int id = 0;
  alignas(8) int value[16] = {};
};

struct LaunchConfig {
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  void* stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

constexpr LaunchAttribute early_start = {6, {1}};

struct Api {
  Library library{"NVIDIA's driver", "libcuda.so.1"};
#define TEGULA_IMPORT(name, suffix, ...) int (*name)(__VA_ARGS__) = library.find<int(__VA_ARGS__)>("cu" #name suffix)
  TEGULA_IMPORT(Init, "", unsigned);
  TEGULA_IMPORT(DriverGetVersion, "", int*);
  TEGULA_IMPORT(GetErrorString, "", int, const char**);
  TEGULA_IMPORT(DeviceGetCount, "", int*);
  TEGULA_IMPORT(DeviceGet, "", int*, int);
  TEGULA_IMPORT(DeviceGetName, "", char*, int, int);
  TEGULA_IMPORT(DeviceGetPCIBusId, "", char*, int, int);
  TEGULA_IMPORT(DeviceGetAttribute, "", int*, int, int);
  TEGULA_IMPORT(DeviceTotalMem, "_v2", size_t*, int);
  TEGULA_IMPORT(DevicePrimaryCtxRetain, "", void**, int);
  TEGULA_IMPORT(CtxPushCurrent, "_v2", void*);
  TEGULA_IMPORT(CtxPopCurrent, "_v2", void**);
  TEGULA_IMPORT(ModuleLoadData, "", void**, const void*);
  TEGULA_IMPORT(ModuleUnload, "", void*);
  TEGULA_IMPORT(ModuleGetFunction, "", void**, void*, const char*);
  TEGULA_IMPORT(FuncSetAttribute, "", void*, int, int);
  TEGULA_IMPORT(MemAlloc, "_v2", std::byte**, size_t);
  TEGULA_IMPORT(MemFree, "_v2", std::byte*);
  TEGULA_IMPORT(MemHostAlloc, "", void**, size_t, unsigned);
  TEGULA_IMPORT(MemFreeHost, "", void*);
  TEGULA_IMPORT(MemcpyHtoDAsync, "_v2", std::byte*, const void*, size_t, void*);
  TEGULA_IMPORT(MemcpyDtoHAsync, "_v2", void*, const std::byte*, size_t, void*);
  TEGULA_IMPORT(MemcpyDtoDAsync, "_v2", std::byte*, const std::byte*, size_t, void*);
  TEGULA_IMPORT(MemsetD8Async, "", std::byte*, unsigned char, size_t, void*);
  TEGULA_IMPORT(StreamCreate, "", void**, unsigned);
  TEGULA_IMPORT(StreamDestroy, "_v2", void*);
  TEGULA_IMPORT(StreamSynchronize, "", void*);
  TEGULA_IMPORT(StreamIsCapturing, "", void*, int*);
  TEGULA_IMPORT(StreamWaitEvent, "", void*, void*, unsigned);
  TEGULA_IMPORT(EventCreate, "", void**, unsigned);
  TEGULA_IMPORT(EventDestroy, "_v2", void*);
  TEGULA_IMPORT(EventRecord, "", void*, void*);
  TEGULA_IMPORT(StreamBeginCapture, "_v2", void*, int);
  TEGULA_IMPORT(StreamEndCapture, "", void*, void**);
  TEGULA_IMPORT(GraphInstantiateWithFlags, "", void**, void*, unsigned long long);
  TEGULA_IMPORT(GraphDestroy, "", void*);
  TEGULA_IMPORT(GraphExecDestroy, "", void*);
  TEGULA_IMPORT(GraphLaunch, "", void*, void*);
  TEGULA_IMPORT(LaunchKernelEx, "", const LaunchConfig*, void*, void**, void**);
  TEGULA_IMPORT(TensorMapEncodeTiled, "", void*, int, unsigned, Word, const int64_t*, const int64_t*, const unsigned*,
                const unsigned*, int, int, int, int);
#undef TEGULA_IMPORT

  int release = 0;  // the newest CUDA that the driver runs, as 12080 for 12.8

  Api() {
    check(Init(0), "start");
    check(DriverGetVersion(&release), "give its version");
  }

  void check(int status, std::string_view action) const {
    if (status == 0) return;
    const char* reason = nullptr;
    GetErrorString(status, &reason);
    fail(ErrorKind::device, "CUDA could not {}: {}", action, reason != nullptr ? reason : std::to_string(status));
  }
};

const Api& api() {
  static const auto* const instance = new Api;
  return *instance;
}

// The caller's own context is put back afterwards.
class Current {
 public:
  explicit Current(void* context) : is_pushed_(api().CtxPushCurrent(context) == 0) {}
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    void* context = nullptr;
    if (is_pushed_) api().CtxPopCurrent(&context);
  }

 private:
  bool is_pushed_;
};

// Freed in its context.
std::shared_ptr<void> owned(void* handle, int (*destroy)(void*), void* context) {
  return {handle, [destroy, context](void* freed) {
            const Current current(context);
            destroy(freed);
          }};
}

struct alignas(64) EncodedTensorMap {
  explicit EncodedTensorMap(const Call::Tensor& tensor) {
    const TensorMap& box = tensor.box;
    const int unsigned_type = std::countr_zero<uint64_t>(box.element_bytes);
    unsigned spans[most_tma_axes] = {}, steps[most_tma_axes] = {};
    for (int64_t at = 0; at < box.rank; ++at) {
      spans[at] = box.counts[at] * box.steps[at];
      steps[at] = box.steps[at];
    }
    api().check(
        api().TensorMapEncodeTiled(opaque, unsigned_type, box.rank, tensor.address, tensor.extents.data(),
                                   &tensor.strides[1], spans, steps, 0, swizzle_128_bytes, promote_to_128_bytes, 0),
        "describe a tensor");
  }

  uint64_t opaque[16] = {};
};

struct CudaKernels final : Kernels {
  std::shared_ptr<void> module;
  std::vector<void*> functions;
};

class DriverStream final : public Stream {
 public:
  // `host_starts` is pinned memory, if the dialect is timed.
  DriverStream(void* context, bool starts_early, std::shared_ptr<void> host_starts)
      : context_(context), starts_early_(starts_early), host_starts_(std::move(host_starts)) {
    call("make a stream", api().StreamCreate, &stream_, non_blocking);
    own_ = owned(stream_, api().StreamDestroy, context);
    void* event = nullptr;
    call("make an event", api().EventCreate, &event, without_timing);
    left_ = owned(event, api().EventDestroy, context);
    if (!host_starts_) return;
    std::byte* starts = nullptr;
    call("allocate memory", api().MemAlloc, &starts, bytes_of_starts);
    starts_ = owned(starts, [](void* memory) { return api().MemFree(static_cast<std::byte*>(memory)); }, context);
  }

  void launch(std::span<const Call> calls) override {
    const Current current(context_);
    launch_each(calls, stream_, starts_early_);
  }

  std::function<void()> record(std::vector<Call> calls) override {
    if (calls.size() < least_in_a_graph) return Stream::record(std::move(calls));
    const Current current(context_);
    return [this, graph = capture(calls)] { call("launch a graph", api().GraphLaunch, graph.get(), stream_); };
  }

  void upload(std::byte* device, const std::byte* host, int64_t bytes) override {
    call("upload", api().MemcpyHtoDAsync, device, host, bytes, stream_);
  }
  void download(std::byte* host, const std::byte* device, int64_t bytes) override {
    call("download", api().MemcpyDtoHAsync, host, device, bytes, stream_);
  }
  void copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    call("copy", api().MemcpyDtoDAsync, to, from, bytes, stream_);
  }
  void clear(std::byte* device, int64_t bytes) override {
    call("clear memory", api().MemsetD8Async, device, 0, bytes, stream_);
  }
  void finish() override { call("finish its work", api().StreamSynchronize, stream_); }

  // Events between the calls would cost more than many of them take.
  std::vector<std::pair<int64_t, int64_t>> times(size_t calls) override {
    std::vector<std::pair<int64_t, int64_t>> all;
    for (size_t index = 0; index < calls; ++index) all.emplace_back(start_of(index), start_of(index + 1));
    return all;
  }

  void visit(void* stream) override {
    int is_capturing = 0;
    call("use the stream", api().StreamIsCapturing, stream, &is_capturing);
    // Its replays would use arenas that other runs have been given since.
    if (is_capturing != 0) fail(ErrorKind::unsupported, "Tegula cannot run on a stream that is capturing a CUDA graph");
    stream_ = stream;
    follow(*this);
  }
  void leave() noexcept override {
    const Current current(context_);
    api().EventRecord(left_.get(), stream_);
  }
  void follow(const Stream& visitor) override {
    call("order two streams", api().StreamWaitEvent, stream_, static_cast<const DriverStream&>(visitor).left_.get(), 0);
  }

 private:
  template <class Function, class... Values>
  void call(std::string_view action, Function function, Values... values) const {
    const Current current(context_);
    api().check(function(values...), action);
  }

  int64_t start_of(size_t index) const {
    return static_cast<int64_t*>(host_starts_.get())[std::min(index, most_timed)];
  }

  // If they are timed, one block of the last starts again, to note the end and give all the times to the host. A write
  // to the host's memory in every kernel would delay each one's end.
  void launch_each(std::span<const Call> calls, void* stream, bool starts_early) const {
    for (size_t index = 0; index < calls.size() + (starts_ && !calls.empty() ? 1 : 0); ++index) {
      const bool only_notes_time = index == calls.size();
      const Call& each = only_notes_time ? calls.back() : calls[index];
      std::vector<void*> arguments;
      for (const Call::Value& value : each.arguments) arguments.push_back(const_cast<Word*>(&value.word));
      Word timing[] = {std::bit_cast<Word>(starts_.get()), static_cast<Word>(std::min(index, most_timed)),
                       std::bit_cast<Word>(only_notes_time ? host_starts_.get() : nullptr)};
      if (starts_) arguments.insert(arguments.end(), {&timing[0], &timing[1], &timing[2]});
      std::vector<EncodedTensorMap> maps(each.tensors.begin(), each.tensors.end());
      for (EncodedTensorMap& map : maps) arguments.push_back(&map);
      const LaunchConfig config = {{only_notes_time ? 1 : unsigned(each.blocks), 1, 1},
                                   {unsigned(each.shape.threads), 1, 1},
                                   unsigned(each.shape.shared_bytes),
                                   stream,
                                   &early_start,
                                   starts_early && index > 0 ? 1U : 0U};
      void* const function = static_cast<const CudaKernels&>(*each.kernels).functions[each.phase];
      api().check(api().LaunchKernelEx(&config, function, arguments.data(), nullptr), "launch a kernel");
    }
  }

  // The same launches have worked once, so nothing throws while the stream is capturing.
  std::shared_ptr<void> capture(std::span<const Call> calls) const {
    void *graph = nullptr, *executable = nullptr;
    api().check(api().StreamBeginCapture(own_.get(), capture_in_this_thread), "capture a graph");
    launch_each(calls, own_.get(), starts_early_ && api().release >= first_release_with_edge_data);
    api().check(api().StreamEndCapture(own_.get(), &graph), "capture a graph");
    const std::shared_ptr<void> captured = owned(graph, api().GraphDestroy, context_);
    api().check(api().GraphInstantiateWithFlags(&executable, graph, 0), "prepare a graph");
    return owned(executable, api().GraphExecDestroy, context_);
  }

  void* context_;
  bool starts_early_;
  std::shared_ptr<void> starts_, host_starts_;
  void* stream_ = nullptr;  // its own, or the one that it visits
  std::shared_ptr<void> own_;
  std::shared_ptr<void> left_;  // an event, after its last visit
};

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
    dialect.shared_bytes = attribute(most_shared_bytes);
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
    auto kernels = std::make_shared<CudaKernels>();
    kernels->module = owned(module, api().ModuleUnload, context());
    for (const PhaseShape& phase : program.phases) {
      const std::string name = phase_symbol(kernels->functions.size());
      api().check(api().ModuleGetFunction(&kernels->functions.emplace_back(), module, name.c_str()), "load a kernel");
      api().check(api().FuncSetAttribute(kernels->functions.back(), most_dynamic_shared_bytes,
                                         static_cast<int>(phase.shared_bytes)),
                  "give a kernel its shared memory");
    }
    return kernels;
  }

  std::unique_ptr<Stream> make_stream() const override {
    return std::make_unique<DriverStream>(context(), dialect.starts_early(),
                                          dialect.is_timed ? allocate_pinned(bytes_of_starts) : nullptr);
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
