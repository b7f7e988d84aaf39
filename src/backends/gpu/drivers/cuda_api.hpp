#pragma once

// The part of NVIDIA's driver API that Tegula uses. It is found at run time, so building needs no CUDA.

#include <array>
#include <memory>

#include "backends/gpu/drivers/driver.hpp"
#include "backends/gpu/drivers/library.hpp"
#include "base/error.hpp"

namespace tegula::gpu::cuda {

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

struct KernelNode {
  void* function;
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  void **arguments, **extra = nullptr;
  void *kernel = nullptr, *context = nullptr;
};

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
  TEGULA_IMPORT(StreamGetId, "", void*, unsigned long long*);
  TEGULA_IMPORT(StreamGetCaptureInfo, "_v2", void*, int*, void*, void**, void* const**, size_t*);
  TEGULA_IMPORT(ThreadExchangeStreamCaptureMode, "", int*);
  TEGULA_IMPORT(UserObjectCreate, "", void**, void*, void (*)(void*), unsigned, unsigned);
  TEGULA_IMPORT(GraphRetainUserObject, "", void*, void*, unsigned, unsigned);
  TEGULA_IMPORT(GraphExecKernelNodeSetParams, "_v2", void*, void*, const KernelNode*);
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

inline const Api& api() {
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
inline std::shared_ptr<void> owned(void* handle, int (*destroy)(void*), void* context) {
  return {handle, [destroy, context](void* freed) {
            const Current current(context);
            destroy(freed);
          }};
}

struct Module final : Kernels {
  std::shared_ptr<void> handle;
  std::vector<void*> functions;
};

}  // namespace tegula::gpu::cuda
