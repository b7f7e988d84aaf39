// Stands in for NVIDIA's driver. Device memory is the host's, and all work is done as soon as it is asked for.
//
// TEGULA_EMULATED_CARD is the architecture and the number of multiprocessors, as in "90 4". With so few, small problems
// already go round a persistent kernel's loop.

#include <dlfcn.h>
#include <unistd.h>
#include <utility>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <mutex>
#include <span>
#include <sstream>
#include <variant>

#include "emulator/instructions.hpp"

namespace emulator {
namespace {

constexpr int invalid_value = 1, out_of_memory = 2, launch_failed = 719;

struct Card {
  int architecture = 90, processors = 4;

  Card() {
    if (const char* text = std::getenv("TEGULA_EMULATED_CARD")) std::istringstream(text) >> architecture >> processors;
  }
  int shared_bytes() const { return (architecture == 90 ? 227 : architecture == 80 ? 163 : 48) << 10; }
};

// Unlike a real one, a fault leaves the context usable.
thread_local std::string last_fault;

struct KernelNode {
  const Entry* entry;
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  void** arguments;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  struct Stream* stream;
};

using Node = std::variant<Launch, std::function<void()>>;

struct Graph {
  std::vector<Node> nodes;
  std::vector<std::shared_ptr<void>> objects;
};

struct Stream {
  Graph* capturing = nullptr;
  size_t latest_node = 0;  // a node's handle is its place
};

Launch launch_of(const KernelNode& node) {
  Launch launch{node.entry, node.grid[0], node.block[0], node.shared_bytes, {}};
  for (int index = 0; index < node.entry->count; ++index) {
    const auto* words = static_cast<const uint64_t*>(node.arguments[index]);
    const std::span own(words, node.entry->sizes[index] / sizeof *words);
    launch.arguments.emplace_back(own.begin(), own.end());
  }
  return launch;
}

int submit(Stream* stream, Node node) {
  static std::mutex mutex;
  if (stream != nullptr && stream->capturing != nullptr) {
    stream->latest_node = stream->capturing->nodes.size();
    stream->capturing->nodes.push_back(std::move(node));
    return 0;
  }
  const std::lock_guard lock(mutex);
  try {
    if (const Launch* launch = std::get_if<Launch>(&node)) run(*launch);
    else std::get<std::function<void()>>(node)();
  } catch (const Fault& fault) {
    last_fault = fault.text;
    return launch_failed;
  }
  return 0;
}

int copy(void* to, const void* from, size_t bytes, Stream* stream) {
  return submit(stream, [=] { std::memcpy(to, from, bytes); });
}

}  // namespace
}  // namespace emulator

using namespace emulator;

// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage): these are NVIDIA's names
#pragma GCC visibility push(default)
extern "C" {

#define TEGULA_SUCCEEDS(name) \
  int cu##name() { return 0; }
TEGULA_SUCCEEDS(Init)
TEGULA_SUCCEEDS(DeviceGet)
TEGULA_SUCCEEDS(DevicePrimaryCtxRetain)
TEGULA_SUCCEEDS(CtxPushCurrent_v2)
TEGULA_SUCCEEDS(CtxPopCurrent_v2)
TEGULA_SUCCEEDS(ModuleUnload)
TEGULA_SUCCEEDS(StreamWaitEvent)
TEGULA_SUCCEEDS(EventCreate)
TEGULA_SUCCEEDS(EventDestroy_v2)
TEGULA_SUCCEEDS(EventRecord)
TEGULA_SUCCEEDS(ThreadExchangeStreamCaptureMode)

int cuDriverGetVersion(int* release) { return *release = 13000, 0; }
int cuGetErrorString(int status, const char** text) {
  return *text = status == launch_failed ? last_fault.c_str() : "invalid argument", 0;
}
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceGetName(char* name, int size) { return std::snprintf(name, size, "Emulated GPU"), 0; }
int cuDeviceGetPCIBusId() { return invalid_value; }
int cuDeviceTotalMem_v2(size_t* bytes) { return *bytes = size_t{16} << 30, 0; }

int cuDeviceGetAttribute(int* value, int which) {
  constexpr int processors = 16, major = 75, minor = 76;
  const Card card;
  *value = which == major        ? card.architecture / 10
           : which == minor      ? card.architecture % 10
           : which == processors ? card.processors
                                 : card.shared_bytes();
  return 0;
}

int cuMemAlloc_v2(void** memory, size_t bytes) { return posix_memalign(memory, 256, bytes) == 0 ? 0 : out_of_memory; }
int cuMemHostAlloc(void** memory, size_t bytes) { return cuMemAlloc_v2(memory, bytes); }
int cuMemFree_v2(void* memory) { return std::free(memory), 0; }
int cuMemFreeHost(void* memory) { return cuMemFree_v2(memory); }
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  return copy(to, from, bytes, stream);
}
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  return copy(to, from, bytes, stream);
}
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  return copy(to, from, bytes, stream);
}
int cuMemsetD8Async(void* to, unsigned char value, size_t bytes, Stream* stream) {
  return submit(stream, [=] { std::memset(to, value, bytes); });
}

// The loader knows a library by its path, so each gets one that is never used again.
int cuModuleLoadData(void** module, const char* binary) {
  std::string path = std::filesystem::temp_directory_path() / "tegula-emulated-XXXXXX";
  const int file = mkstemp(path.data());
  char* end = nullptr;
  const ssize_t size = std::strtol(binary, &end, 10);
  *module = write(file, end + 1, size) == size ? dlopen(path.c_str(), RTLD_NOW) : nullptr;
  close(file);
  unlink(path.c_str());
  return *module != nullptr ? 0 : (last_fault = dlerror(), launch_failed);
}
int cuModuleGetFunction(void** entry, void* module, const char* name) {
  return (*entry = dlsym(module, (std::string(name) + "_entry").c_str())) != nullptr ? 0 : invalid_value;
}
int cuFuncSetAttribute(void* /*entry*/, int /*which*/, int shared_bytes) {
  return shared_bytes <= Card().shared_bytes() ? 0 : invalid_value;
}

int cuStreamCreate(Stream** stream) { return *stream = new Stream, 0; }
int cuStreamDestroy_v2(Stream* stream) { return delete stream, 0; }
int cuStreamGetId(Stream* stream, Stream** identity) { return *identity = stream, 0; }
int cuStreamSynchronize(Stream* stream) {
  return stream != nullptr && stream->capturing != nullptr ? invalid_value : 0;
}

int cuLaunchKernelEx(const LaunchConfig* config, const Entry* entry, void** arguments) {
  return submit(config->stream, launch_of({entry, config->grid, config->block, config->shared_bytes, arguments}));
}

int cuStreamBeginCapture_v2(Stream* stream) { return stream->capturing = new Graph, 0; }
int cuStreamEndCapture(Stream* stream, Graph** graph) { return *graph = std::exchange(stream->capturing, nullptr), 0; }
int cuStreamGetCaptureInfo_v2(Stream* stream, int* status, void* /*id*/, Graph** graph, size_t** nodes) {
  *status = stream != nullptr && stream->capturing != nullptr ? 1 : 0;
  if (*status != 0 && graph != nullptr) *graph = stream->capturing;
  if (*status != 0 && nodes != nullptr) *nodes = &stream->latest_node;
  return 0;
}
int cuUserObjectCreate(std::shared_ptr<void>** object, void* data, void (*destroy)(void*)) {
  return *object = new std::shared_ptr<void>(data, destroy), 0;
}
int cuGraphRetainUserObject(Graph* graph, std::shared_ptr<void>* object) {
  return graph->objects.push_back(*object), delete object, 0;
}
int cuGraphInstantiateWithFlags(Graph** executable, const Graph* graph) { return *executable = new Graph(*graph), 0; }
int cuGraphDestroy(Graph* graph) { return delete graph, 0; }
int cuGraphExecDestroy(Graph* graph) { return delete graph, 0; }
int cuGraphExecKernelNodeSetParams_v2(Graph* graph, size_t place, const KernelNode* node) {
  return graph->nodes.at(place) = launch_of(*node), 0;
}
int cuGraphLaunch(const Graph* graph, Stream* stream) {
  for (const Node& node : graph->nodes)
    if (const int status = submit(stream, node); status != 0) return status;
  return 0;
}

// With the limits that the driver's manual gives.
int cuTensorMapEncodeTiled(TensorMap* map, int type, unsigned rank, const unsigned char* data, const uint64_t* extents,
                           const uint64_t* strides, const unsigned* box, const unsigned* steps) {
  constexpr int tf32 = 11;
  static_assert(sizeof *map <= 128);
  *map = {data, rank, type == tf32 ? 4U : 1U << type, type == tf32, {}, {}, {}, {}};
  bool is_valid =
      rank >= 1 && rank <= 5 && reinterpret_cast<uintptr_t>(data) % 16 == 0 && box[0] * map->element_bytes == 128;
  for (unsigned axis = 0; is_valid && axis < rank; ++axis) {
    map->strides[axis] = axis == 0 ? map->element_bytes : strides[axis - 1];
    std::tie(map->extents[axis], map->box[axis], map->steps[axis]) = std::tuple(extents[axis], box[axis], steps[axis]);
    is_valid = extents[axis] >= 1 && (axis == 0 || strides[axis - 1] % 16 == 0) && box[axis] >= 1 && box[axis] <= 256 &&
               steps[axis] >= 1 && steps[axis] <= 8;
  }
  return is_valid ? 0 : invalid_value;
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)
