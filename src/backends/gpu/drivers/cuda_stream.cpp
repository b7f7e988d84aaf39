// Streams, and the CUDA graphs that replay their launches.

#include "backends/gpu/drivers/cuda_stream.hpp"

#include <bit>
#include <mutex>

#include "backends/gpu/drivers/cuda_api.hpp"

namespace tegula::gpu::cuda {
namespace {

// The driver's own numbers.
constexpr unsigned non_blocking = 1, without_timing = 2;
constexpr int capture_in_this_thread = 1, relaxed_capture = 2;
constexpr unsigned without_destructor_sync = 1, moves_reference = 1;
constexpr int swizzle_128_bytes = 3, promote_to_128_bytes = 2, tf32_elements = 11;
constexpr LaunchAttribute early_start = {6, {1}};

// A graph can hold a programmatic dependent launch from CUDA 12.3 on, which gave its edges their data.
constexpr int first_release_with_edge_data = 12030;
constexpr size_t least_in_a_graph = 2;

struct alignas(64) EncodedTensorMap {
  explicit EncodedTensorMap(const Call::Tensor& tensor) {
    const TensorMap& box = tensor.box;
    // The unsigned types come first, by size.
    const int type = box.rounds_to_tf32 ? tf32_elements : std::countr_zero<uint64_t>(box.element_bytes);
    unsigned spans[most_tma_axes] = {}, steps[most_tma_axes] = {};
    for (int64_t at = 0; at < box.rank; ++at) {
      spans[at] = box.counts[at] * box.steps[at];
      steps[at] = box.steps[at];
    }
    api().check(
        api().TensorMapEncodeTiled(opaque, type, box.rank, tensor.address, tensor.extents.data(), &tensor.strides[1],
                                   spans, steps, 0, swizzle_128_bytes, promote_to_128_bytes, 0),
        "describe a tensor");
  }

  uint64_t opaque[16] = {};
};

// A call's arguments, as the driver takes them. It points into the call.
class Arguments {
 public:
  Arguments(const Call& call, std::vector<Word> timing)
      : timing_(std::move(timing)), maps_(call.tensors.begin(), call.tensors.end()) {
    pointers_.reserve(call.arguments.size() + timing_.size() + maps_.size());
    for (const Call::Value& value : call.arguments) pointers_.push_back(const_cast<Word*>(&value.word));
    for (Word& word : timing_) pointers_.push_back(&word);
    for (EncodedTensorMap& map : maps_) pointers_.push_back(&map);
  }

  void** pointers() { return pointers_.data(); }

 private:
  std::vector<Word> timing_;
  std::vector<EncodedTensorMap> maps_;
  std::vector<void*> pointers_;
};

void* function_of(const Call& call) { return static_cast<const Module&>(*call.kernels).functions[call.phase]; }

class DriverStream final : public Stream {
 public:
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
    launch_each(calls, stream_, is_capturing_);
  }

  std::unique_ptr<Recording> record(std::vector<Call> calls) override {
    if (calls.size() < least_in_a_graph) return Stream::record(std::move(calls));
    const Current current(context_);
    return std::make_unique<Graph>(*this, calls);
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

  // A capture runs nothing, and so needs no order.
  void visit(void* stream, bool is_capturing) override {
    std::tie(stream_, is_capturing_) = std::pair(stream, is_capturing);
    if (is_capturing) return;
    unsigned long long identity = 0;
    call("use the stream", api().StreamGetId, stream, &identity);
    if (identity != last_visited_) follow(*this);
    last_visited_ = identity;
  }
  void leave() noexcept override {
    if (is_capturing_) return;
    const Current current(context_);
    api().EventRecord(left_.get(), stream_);
  }
  void follow(const Stream& visitor) override {
    call("order two streams", api().StreamWaitEvent, stream_, static_cast<const DriverStream&>(visitor).left_.get(), 0);
  }

 private:
  class Graph final : public Recording {
   public:
    // The same launches have worked once, so nothing throws while the stream is capturing.
    Graph(const DriverStream& stream, std::span<const Call> calls) : stream_(stream) {
      void *const own = stream.own_.get(), *graph = nullptr, *executable = nullptr;
      api().check(api().StreamBeginCapture(own, capture_in_this_thread), "capture a graph");
      stream.launch_each(calls, own, true, &nodes_);
      api().check(api().StreamEndCapture(own, &graph), "capture a graph");
      graph_ = owned(graph, api().GraphDestroy, stream.context_);
      api().check(api().GraphInstantiateWithFlags(&executable, graph, 0), "prepare a graph");
      executable_ = owned(executable, api().GraphExecDestroy, stream.context_);
    }

    void launch() override { stream_.call("launch a graph", api().GraphLaunch, executable_.get(), stream_.stream_); }

    void replace(size_t index, Call call) override {
      const Current current(stream_.context_);
      Arguments arguments(call, stream_.timing(index, false));
      const KernelNode node{function_of(call),
                            {unsigned(call.blocks), 1, 1},
                            {unsigned(call.shape.threads), 1, 1},
                            unsigned(call.shape.shared_bytes),
                            arguments.pointers()};
      api().check(api().GraphExecKernelNodeSetParams(executable_.get(), nodes_[index], &node), "update a graph");
    }

   private:
    const DriverStream& stream_;
    std::vector<void*> nodes_;  // of each call
    std::shared_ptr<void> graph_, executable_;
  };

  template <class Function, class... Values>
  void call(std::string_view action, Function function, Values... values) const {
    const Current current(context_);
    api().check(function(values...), action);
  }

  int64_t start_of(size_t index) const {
    return static_cast<int64_t*>(host_starts_.get())[std::min(index, most_timed)];
  }

  // The arguments that a timed kernel has.
  std::vector<Word> timing(size_t index, bool only_notes_time) const {
    if (!starts_) return {};
    return {std::bit_cast<Word>(starts_.get()), static_cast<Word>(std::min(index, most_timed)),
            std::bit_cast<Word>(only_notes_time ? host_starts_.get() : nullptr)};
  }

  // If they are timed, one block of the last starts again, to note the end and give all the times to the host. A write
  // to the host's memory in every kernel would delay each one's end.
  void launch_each(std::span<const Call> calls, void* stream, bool is_capturing,
                   std::vector<void*>* nodes = nullptr) const {
    const bool starts_early = starts_early_ && (!is_capturing || api().release >= first_release_with_edge_data);
    for (size_t index = 0; index < calls.size() + (starts_ && !calls.empty() ? 1 : 0); ++index) {
      const bool only_notes_time = index == calls.size();
      const Call& each = only_notes_time ? calls.back() : calls[index];
      Arguments arguments(each, timing(index, only_notes_time));
      const LaunchConfig config = {{unsigned(only_notes_time ? each.shape.cluster : each.blocks), 1, 1},
                                   {unsigned(each.shape.threads), 1, 1},
                                   unsigned(each.shape.shared_bytes),
                                   stream,
                                   &early_start,
                                   starts_early && (index > 0 || !is_capturing) ? 1U : 0U};
      api().check(api().LaunchKernelEx(&config, function_of(each), arguments.pointers(), nullptr), "launch a kernel");
      if (nodes != nullptr) nodes->push_back(latest_node(stream));
    }
  }

  static void* latest_node(void* stream) {
    int status = 0;
    void* const* nodes = nullptr;
    size_t count = 0;
    api().check(api().StreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &count), "capture a graph");
    return nodes[0];
  }

  void* context_;
  bool starts_early_;
  std::shared_ptr<void> starts_, host_starts_;
  void* stream_ = nullptr;     // its own, or the one that it visits
  bool is_capturing_ = false;  // the one that it visits
  std::optional<unsigned long long> last_visited_;
  std::shared_ptr<void> own_;
  std::shared_ptr<void> left_;  // an event, after its last visit
};

using Resources = std::vector<std::shared_ptr<const void>>;

// The driver says that a graph is gone on a thread of its own, which may not call it, and so cannot free anything.
struct Unused {
  std::mutex mutex;
  std::vector<std::unique_ptr<Resources>> all;
};

Unused& unused() {
  static auto* const instance = new Unused;
  return *instance;
}

class GraphCapture final : public Capture {
 public:
  explicit GraphCapture(void* graph) : resources_(new Resources) {
    const auto give_up = [](void* resources) {
      const std::lock_guard lock(unused().mutex);
      unused().all.emplace_back(static_cast<Resources*>(resources));
    };
    void* owner = nullptr;
    api().check(api().UserObjectCreate(&owner, resources_, give_up, 1, without_destructor_sync), "join a graph");
    api().check(api().GraphRetainUserObject(graph, owner, 1, moves_reference), "join a graph");
    // Otherwise this thread could not allocate memory or load a kernel meanwhile.
    api().check(api().ThreadExchangeStreamCaptureMode(&mode_), "join a graph");
  }
  GraphCapture(const GraphCapture&) = delete;
  GraphCapture& operator=(const GraphCapture&) = delete;
  ~GraphCapture() override { api().ThreadExchangeStreamCaptureMode(&mode_); }

  void keep(std::shared_ptr<const void> resource) override { resources_->push_back(std::move(resource)); }

 private:
  Resources* resources_;  // the graph's
  int mode_ = relaxed_capture;
};

}  // namespace

std::unique_ptr<Stream> make_stream(void* context, bool starts_early, std::shared_ptr<void> host_starts) {
  return std::make_unique<DriverStream>(context, starts_early, std::move(host_starts));
}

std::unique_ptr<Capture> capture_on(void* context, void* stream) {
  const Current current(context);
  int is_capturing = 0;
  void* graph = nullptr;
  api().check(api().StreamGetCaptureInfo(stream, &is_capturing, nullptr, &graph, nullptr, nullptr), "use the stream");
  return is_capturing != 0 ? std::make_unique<GraphCapture>(graph) : nullptr;
}

void free_what_graphs_kept() {
  std::vector<std::unique_ptr<Resources>> freed;
  const std::lock_guard lock(unused().mutex);
  freed.swap(unused().all);
}

}  // namespace tegula::gpu::cuda
