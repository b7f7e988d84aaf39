#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace tegula::gpu {

// A shared library that the build does not need. It is never closed.
class Library {
 public:
  // The first of the files that opens. Throws a device error that names `what`.
  Library(std::string_view what, std::initializer_list<const char*> files);

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  std::string what_;
  void* handle_ = nullptr;
};

}  // namespace tegula::gpu
