// Loads a shared library of custom operators and kernels.

#include <dlfcn.h>

#include <filesystem>
#include <set>

#include "graph/ops/custom_calls.hpp"

namespace tegula {
namespace {

// Says whether the library has this entry point.
template <class Item>
bool gather(void* library, const std::string& path, const char* version_name, const char* entry_name,
            std::vector<Item>& items, void (*check)(const std::vector<Item>&)) {
  const auto version = reinterpret_cast<int (*)()>(dlsym(library, version_name));
  if (version == nullptr) return false;
  if (version() != plugin_version)
    fail(ErrorKind::file, "the plugin {} is of version {}, but this Tegula takes version {}; rebuild it", path,
         version(), plugin_version);
  const auto add = reinterpret_cast<void (*)(std::vector<Item>&)>(dlsym(library, entry_name));
  if (add == nullptr) return false;
  try {
    add(items);
    check(items);
  } catch (const std::exception& error) {
    fail(ErrorKind::file, "the plugin {} is faulty: {}", path, error.what());
  }
  return true;
}

void check_kernels(const std::vector<Kernel>& kernels) {
  std::set<std::string_view> names;
  for (const Kernel& kernel : kernels)
    if (!names.insert(kernel.name()).second) fail(ErrorKind::argument, "two kernels are named '{}'", kernel.name());
}

}  // namespace

Plugin open_plugin(const std::string& path) {
  // With no slash, dlopen would search the system's folders. It is never closed, as kernels keep its functions.
  void* const library = dlopen((std::filesystem::path(".") / path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail(ErrorKind::file, "cannot load the plugin {}: {}", path, dlerror());
  Plugin plugin;
  const bool has_ops =
      gather(library, path, "tegula_plugin_version", "tegula_plugin_ops", plugin.ops, graph::ops::check_custom_ops);
  const bool has_kernels =
      gather(library, path, "tegula_kernels_version", "tegula_kernels", plugin.kernels, check_kernels);
  if (!has_ops && !has_kernels)
    fail(ErrorKind::file, "{} is not a Tegula plugin: it uses neither TEGULA_PLUGIN nor TEGULA_KERNELS", path);
  return plugin;
}

std::vector<CustomOp> load_plugin(const std::string& path) {
  std::vector<CustomOp> ops = open_plugin(path).ops;
  if (ops.empty()) fail(ErrorKind::file, "the plugin {} defines no operators", path);
  return ops;
}

}  // namespace tegula
