#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/backend.hpp"

namespace tegula::gpu {

enum class Platform : std::uint8_t { cuda, opencl };

// `suffix` is what follows the platform in a device's name: nothing, or ":N". These two throw if there is no such
// device.
std::shared_ptr<runtime::Backend> make_backend(Platform platform, const std::string& suffix, bool allows_tf32);
std::string describe(Platform platform, const std::string& suffix);
// Those of its devices; of one, if it has none.
std::vector<std::string> suffixes(Platform platform);

// Needs no driver. `architecture` is CUDA's, such as sm_80, or empty for the newest.
std::string emit_source(const ir::Module& module, Platform platform, const std::string& architecture);

}  // namespace tegula::gpu
