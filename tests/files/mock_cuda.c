/* Stands in for NVIDIA's driver, or with -DNVRTC_MAJOR for its compiler. No kernel runs: it prints what it is asked. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef NVRTC_MAJOR

static const int architectures[] = {ARCHITECTURES};

int nvrtcVersion(int* major, int* minor) { return *major = NVRTC_MAJOR, *minor = NVRTC_MINOR, 0; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = sizeof architectures / sizeof(int), 0; }
int nvrtcGetSupportedArchs(int* list) { return memcpy(list, architectures, sizeof architectures), 0; }
int nvrtcCompileProgram(void* program, int count, const char** options) {
  return fprintf(stderr, "NVRTC %d %s\n", NVRTC_MAJOR, options[0]), 0;
}
int nvrtcGetCUBINSize(void* program, size_t* size) { return *size = sizeof "cubin", 0; }
int nvrtcGetCUBIN(void* program, char* bytes) { return strcpy(bytes, "cubin"), 0; }
int nvrtcGetPTXSize(void* program, size_t* size) { return *size = sizeof "PTX", 0; }
int nvrtcGetPTX(void* program, char* bytes) { return strcpy(bytes, "PTX"), 0; }
#define SUCCEEDS(name) int nvrtc##name() { return 0; }
SUCCEEDS(CreateProgram) SUCCEEDS(DestroyProgram) SUCCEEDS(GetProgramLogSize) SUCCEEDS(GetProgramLog)

#else

struct launch_config {
  unsigned grid[3], block[3], shared_bytes;
  void *stream, *attributes;
  unsigned attribute_count;
};

static int is_capturing;

int cuDriverGetVersion(int* release) { return *release = RELEASE, 0; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceGetAttribute(int* value, int which) {
  enum { processors = 16, major = 75, minor = 76 };
  *value = which == major ? ARCHITECTURE / 10 : which == minor ? ARCHITECTURE % 10 : which == processors ? 4 : 99 << 10;
  return 0;
}
int cuDeviceTotalMem_v2(size_t* bytes) { return *bytes = 1 << 30, 0; }
int cuDeviceGetPCIBusId() { return 1; }
int cuMemAlloc_v2(void** memory, size_t bytes) { return *memory = aligned_alloc(256, (bytes + 255) / 256 * 256), 0; }
int cuMemFree_v2(void* memory) { return free(memory), 0; }
int cuMemHostAlloc(void** memory, size_t bytes) { return cuMemAlloc_v2(memory, bytes); }
int cuMemFreeHost(void* memory) { return free(memory), 0; }
int cuModuleLoadData(void** module, const char* code) { return fprintf(stderr, "loaded %s\n", code), 0; }
int cuStreamBeginCapture_v2() { return is_capturing = 1, 0; }
int cuStreamEndCapture() { return is_capturing = 0, 0; }
int cuStreamGetCaptureInfo_v2(void* stream, int* status, void* id, void* graph, void*** nodes) {
  static void* node;
  if (nodes) *nodes = &node;
  return *status = is_capturing, 0;
}
int cuLaunchKernelEx(const struct launch_config* config) {
  fprintf(stderr, "%s %s\n", is_capturing ? "captured" : "launched", config->attribute_count > 0 ? "early" : "in order");
  return 0;
}
#define SUCCEEDS(name) int cu##name() { return 0; }
SUCCEEDS(Init) SUCCEEDS(GetErrorString) SUCCEEDS(DeviceGet) SUCCEEDS(DeviceGetName) SUCCEEDS(DevicePrimaryCtxRetain)
SUCCEEDS(CtxPushCurrent_v2) SUCCEEDS(CtxPopCurrent_v2) SUCCEEDS(ModuleUnload) SUCCEEDS(ModuleGetFunction)
SUCCEEDS(FuncSetAttribute) SUCCEEDS(MemcpyHtoDAsync_v2) SUCCEEDS(MemcpyDtoHAsync_v2) SUCCEEDS(MemcpyDtoDAsync_v2)
SUCCEEDS(MemsetD8Async) SUCCEEDS(StreamCreate) SUCCEEDS(StreamDestroy_v2) SUCCEEDS(StreamSynchronize)
SUCCEEDS(StreamGetId) SUCCEEDS(StreamWaitEvent) SUCCEEDS(EventCreate) SUCCEEDS(EventDestroy_v2)
SUCCEEDS(EventRecord) SUCCEEDS(GraphInstantiateWithFlags) SUCCEEDS(GraphDestroy) SUCCEEDS(GraphExecDestroy)
SUCCEEDS(GraphLaunch) SUCCEEDS(TensorMapEncodeTiled) SUCCEEDS(ThreadExchangeStreamCaptureMode)
SUCCEEDS(UserObjectCreate) SUCCEEDS(GraphRetainUserObject) SUCCEEDS(GraphExecKernelNodeSetParams_v2)

#endif
