#include "backends/gpu/driver.hpp"
#include "backends/gpu/library.hpp"
#include "base/error.hpp"

namespace tegula::gpu {
namespace {

struct Nvrtc {
  Library library{"NVRTC, CUDA's compiler,",
                  {"libnvrtc.so.13", "libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so.13",
                   "/usr/local/cuda/lib64/libnvrtc.so.12"}};
#define TEGULA_IMPORT(name, ...) int (*name)(__VA_ARGS__) = library.find<int(__VA_ARGS__)>("nvrtc" #name)
  TEGULA_IMPORT(Version, int*, int*);
  TEGULA_IMPORT(CreateProgram, void**, const char*, const char*, int, const char* const*, const char* const*);
  TEGULA_IMPORT(CompileProgram, void*, int, const char* const*);
  TEGULA_IMPORT(GetProgramLogSize, void*, size_t*);
  TEGULA_IMPORT(GetProgramLog, void*, char*);
  TEGULA_IMPORT(GetCUBINSize, void*, size_t*);
  TEGULA_IMPORT(GetCUBIN, void*, char*);
  TEGULA_IMPORT(DestroyProgram, void**);
#undef TEGULA_IMPORT
};

const Nvrtc& nvrtc() {
  static const auto* const instance = new Nvrtc;
  return *instance;
}

}  // namespace

std::string nvrtc_version() {
  int major = 0, minor = 0;
  nvrtc().Version(&major, &minor);
  return fmt::format("{}.{}", major, minor);
}

std::string compile_cuda(const std::string& source, int architecture) {
  const Nvrtc& api = nvrtc();
  void* program = nullptr;
  if (api.CreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr) != 0)
    fail(ErrorKind::device, "NVRTC could not start");
  const std::string target = fmt::format("--gpu-architecture=sm_{}{}", architecture, architecture == 90 ? "a" : "");
  // The IR says which products are contracted.
  const char* const options[] = {target.c_str(), "--fmad=false", "-w"};
  const bool has_failed = api.CompileProgram(program, std::ssize(options), options) != 0;
  size_t size = 0;
  (has_failed ? api.GetProgramLogSize : api.GetCUBINSize)(program, &size);
  std::string bytes(size, '\0');
  (has_failed ? api.GetProgramLog : api.GetCUBIN)(program, bytes.data());
  api.DestroyProgram(&program);
  if (has_failed)
    fail(ErrorKind::device, "NVRTC could not compile a kernel for sm_{}:\n{}", architecture, bytes.c_str());
  return bytes;
}

}  // namespace tegula::gpu
