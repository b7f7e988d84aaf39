#include "backends/gpu/library.hpp"

#include <dlfcn.h>

#include "base/error.hpp"

namespace tegula::gpu {

Library::Library(std::string_view what, std::initializer_list<const char*> files) : what_(what) {
  std::string first_reason;
  for (const char* file : files) {
    if ((handle_ = dlopen(file, RTLD_NOW | RTLD_LOCAL)) != nullptr) return;
    if (first_reason.empty()) first_reason = dlerror();
  }
  fail(ErrorKind::device, "{} is not installed: {}", what, first_reason);
}

void* Library::address_of(const char* name) const {
  void* const address = dlsym(handle_, name);
  if (address == nullptr) fail(ErrorKind::device, "{} is too old: it lacks {}", what_, name);
  return address;
}

}  // namespace tegula::gpu
