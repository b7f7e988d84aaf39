#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/backend.hpp"
#include "tegula/interop.hpp"
#include "tegula/tools.hpp"

namespace tegula::gpu {

enum class Platform : std::uint8_t { cuda, opencl };

// `suffix` is what follows the platform in a device's name: nothing, or ":N". These three throw if there is no such
// device.
std::shared_ptr<runtime::Backend> make_backend(Platform platform, const std::string& suffix, bool allows_tf32);
std::string describe(Platform platform, const std::string& suffix);
detail::Sensors sensors_of(Platform platform, const std::string& suffix);
// Those of its devices; of one, if it has none.
std::vector<std::string> suffixes(Platform platform);

class Capture;
class Pool;

// While one lives, what its thread asks of the back end goes on the caller's CUDA stream, and is waited for only if the
// host must read something. Throws unless the back end is CUDA's.
class OnStream {
 public:
  OnStream(const runtime::Backend& backend, const CudaStream& given);
  OnStream(const OnStream&) = delete;
  OnStream& operator=(const OnStream&) = delete;
  ~OnStream();

  // The innermost of this thread, if that is for this pool's device.
  static const OnStream* current(const Pool& pool);

  const CudaStream& stream;
  std::unique_ptr<Capture> capture;  // if the stream is capturing a CUDA graph

 private:
  const Pool* pool_ = nullptr;
  const OnStream* outer_;
};

// Needs no driver. `architecture` is CUDA's, such as sm_80, or empty for the newest.
std::string emit_source(const ir::Module& module, Platform platform, const std::string& architecture);

}  // namespace tegula::gpu
