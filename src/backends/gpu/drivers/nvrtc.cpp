#include "backends/gpu/drivers/nvrtc.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "backends/gpu/drivers/library.hpp"
#include "base/error.hpp"

namespace tegula::gpu {
namespace {

// In order of preference.
constexpr int major_releases[] = {13, 12};
constexpr std::string_view folders[] = {"", "/usr/local/cuda/lib64/"};

}  // namespace

struct CudaCompiler::Nvrtc {
  explicit Nvrtc(Library opened) : library(std::move(opened)) {
    Version(&major, &minor);
    int count = 0;
    GetNumSupportedArchs(&count);
    architectures.resize(count);
    GetSupportedArchs(architectures.data());
    // NVRTC opens this library by its name alone, which finds it only on the loader's path or once it is open.
    Library::if_installed("", library.folder() / fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
  }

  Library library;
#define TEGULA_IMPORT(name, ...) int (*name)(__VA_ARGS__) = library.find<int(__VA_ARGS__)>("nvrtc" #name)
  TEGULA_IMPORT(Version, int*, int*);
  TEGULA_IMPORT(GetNumSupportedArchs, int*);
  TEGULA_IMPORT(GetSupportedArchs, int*);
  TEGULA_IMPORT(CreateProgram, void**, const char*, const char*, int, const char* const*, const char* const*);
  TEGULA_IMPORT(CompileProgram, void*, int, const char* const*);
  TEGULA_IMPORT(GetProgramLogSize, void*, size_t*);
  TEGULA_IMPORT(GetProgramLog, void*, char*);
  TEGULA_IMPORT(GetCUBINSize, void*, size_t*);
  TEGULA_IMPORT(GetCUBIN, void*, char*);
  TEGULA_IMPORT(GetPTXSize, void*, size_t*);
  TEGULA_IMPORT(GetPTX, void*, char*);
  TEGULA_IMPORT(DestroyProgram, void**);
#undef TEGULA_IMPORT
  int major = 0, minor = 0;
  std::vector<int> architectures;  // ascending
};

// A driver loads the cubins of any release up to the end of its own major one, but PTX only from a release that is no
// newer than itself.
CudaCompiler::CudaCompiler(int architecture, int driver_release) {
  const std::string driver = fmt::format("the driver's CUDA {}.{}", driver_release / 1000, driver_release % 1000 / 10);
  std::vector<std::string> refusals;
  for (const int major : major_releases) {
    if (major > driver_release / 1000) {
      refusals.push_back(fmt::format("NVRTC {} would be newer than {}", major, driver));
      continue;
    }
    const size_t earlier_refusals = refusals.size();
    for (const std::string_view folder : folders) {
      const auto library = Library::if_installed("NVRTC", fmt::format("{}libnvrtc.so.{}", folder, major));
      if (!library) continue;
      const auto nvrtc = std::make_shared<const Nvrtc>(*library);
      const auto newer = std::ranges::upper_bound(nvrtc->architectures, architecture);
      const int nearest = newer == nvrtc->architectures.begin() ? 0 : newer[-1];
      if (nearest == architecture) {
        std::tie(nvrtc_, target_, gives_ptx_) = std::tuple(nvrtc, nearest, false);
        return;
      }
      if (!nvrtc_ && nearest != 0 && 1000 * nvrtc->major + 10 * nvrtc->minor <= driver_release)
        std::tie(nvrtc_, target_, gives_ptx_) = std::tuple(nvrtc, nearest, true);
      refusals.push_back(fmt::format("NVRTC {}.{} lacks sm_{}{}", nvrtc->major, nvrtc->minor, architecture,
                                     nearest == 0 ? "" : ", and its PTX is newer than " + driver));
    }
    if (refusals.size() == earlier_refusals) refusals.push_back(fmt::format("NVRTC {} is not installed", major));
  }
  if (!nvrtc_) fail(ErrorKind::device, "no CUDA compiler suits this card: {}", fmt::join(refusals, "; "));
}

std::string CudaCompiler::description() const {
  return fmt::format("NVRTC {}.{}{}", nvrtc_->major, nvrtc_->minor,
                     gives_ptx_ ? fmt::format(", by way of PTX for sm_{}", target_) : "");
}

std::string CudaCompiler::compile(const std::string& source) const {
  const Nvrtc& api = *nvrtc_;
  void* program = nullptr;
  if (api.CreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr) != 0)
    fail(ErrorKind::device, "NVRTC could not start");
  // Only sm_90a has wgmma.
  const std::string target =
      gives_ptx_ ? fmt::format("compute_{}", target_) : fmt::format("sm_{}{}", target_, target_ == 90 ? "a" : "");
  const std::string target_option = "--gpu-architecture=" + target;
  // The IR says which products are contracted.
  const char* const options[] = {target_option.c_str(), "--fmad=false", "-w"};
  const bool has_failed = api.CompileProgram(program, std::ssize(options), options) != 0;
  size_t size = 0;
  (has_failed ? api.GetProgramLogSize : gives_ptx_ ? api.GetPTXSize : api.GetCUBINSize)(program, &size);
  std::string bytes(size, '\0');
  (has_failed ? api.GetProgramLog : gives_ptx_ ? api.GetPTX : api.GetCUBIN)(program, bytes.data());
  api.DestroyProgram(&program);
  if (has_failed) fail(ErrorKind::device, "NVRTC could not compile a kernel for {}:\n{}", target, bytes.c_str());
  return bytes;
}

}  // namespace tegula::gpu
