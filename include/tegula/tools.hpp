#pragma once

// What the `tegula` command needs beyond the public API. Internal, like the IR text: it may change in any release.

#include <string>
#include <string_view>
#include <vector>

#include "tegula/device.hpp"

namespace tegula::detail {

struct OptRequest {
  std::string file;  // for messages
  std::vector<std::string> passes;
  std::string emit = "ir";  // ir, llvm or asm
  std::string triple;       // empty for the host
  std::string cpu;
};

// Parses and verifies IR text, runs the passes, and prints the result.
TEGULA_API std::string opt(std::string_view text, const OptRequest& request);
TEGULA_API std::vector<std::string> pass_names();

// As `devices` would list it. The name may be a device file's.
TEGULA_API DeviceInfo describe_device(const std::string& name);

// Reads one serialised ONNX tensor (.pb).
TEGULA_API Buffer read_tensor_file(const std::string& path);

}  // namespace tegula::detail
