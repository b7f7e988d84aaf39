#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace tegula::gpu {

// A shared library that the build does not need. It is never closed.
class Library {
 public:
  // Throws a device error that names `what`.
  Library(std::string_view what, const std::string& file);
  // Nothing if the loader cannot open the file.
  static std::optional<Library> if_installed(std::string_view what, const std::string& file);

  // Where the loader found it.
  std::filesystem::path folder() const;

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

 private:
  Library(std::string_view what, void* handle) : what_(what), handle_(handle) {}
  void* address_of(const char* name) const;

  std::string what_;
  void* handle_ = nullptr;
};

}  // namespace tegula::gpu
