// Loads a shared library of custom operators.

#include <dlfcn.h>

#include <filesystem>

#include "onnx/custom.hpp"

namespace tegula {

std::vector<CustomOp> load_plugin(const std::string& path) {
  // With no slash, dlopen would search the system's folders. It is never closed, as kernels keep its functions.
  void* const library = dlopen((std::filesystem::path(".") / path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail(ErrorKind::file, "cannot load the plugin {}: {}", path, dlerror());
  const auto entry = [&](const char* name) {
    void* const address = dlsym(library, name);
    if (address == nullptr)
      fail(ErrorKind::file, "{} is not a Tegula plugin: it lacks {}, which TEGULA_PLUGIN defines", path, name);
    return address;
  };
  const int version = reinterpret_cast<int (*)()>(entry("tegula_plugin_version"))();
  if (version != plugin_version)
    fail(ErrorKind::file, "the plugin {} is of version {}, but this Tegula takes version {}; rebuild it", path, version,
         plugin_version);
  const auto add_ops = reinterpret_cast<void (*)(std::vector<CustomOp>&)>(entry("tegula_plugin_ops"));
  std::vector<CustomOp> ops;
  try {
    add_ops(ops);
    onnx::check_custom_ops(ops);
  } catch (const std::exception& error) {
    fail(ErrorKind::file, "the plugin {} is faulty: {}", path, error.what());
  }
  if (ops.empty()) fail(ErrorKind::file, "the plugin {} defines no operators", path);
  return ops;
}

}  // namespace tegula
