#include "backends/gpu/drivers/library.hpp"

#include <dlfcn.h>
#include <link.h>

#include "base/error.hpp"

namespace tegula::gpu {
namespace {

void* open(const std::string& file) { return dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL); }

}  // namespace

Library::Library(std::string_view what, const std::string& file) : Library(what, open(file)) {
  if (handle_ == nullptr) fail(ErrorKind::device, "{} is not installed: {}", what, dlerror());
}

std::optional<Library> Library::if_installed(std::string_view what, const std::string& file) {
  void* const handle = open(file);
  return handle != nullptr ? std::optional(Library(what, handle)) : std::nullopt;
}

std::filesystem::path Library::folder() const {
  const link_map* loaded = nullptr;
  dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&loaded));
  return std::filesystem::path(loaded->l_name).parent_path();
}

void* Library::address_of(const char* name) const {
  void* const address = dlsym(handle_, name);
  if (address == nullptr) fail(ErrorKind::device, "{} is too old: it lacks {}", what_, name);
  return address;
}

}  // namespace tegula::gpu
