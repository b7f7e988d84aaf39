#include "base/source.hpp"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <fstream>

namespace tegula {
namespace {

namespace fs = std::filesystem;

// The program or shared library that holds the address, or null.
const link_map* image_of(const void* address) {
  Dl_info info{};
  link_map* image = nullptr;
  return dladdr1(address, &info, reinterpret_cast<void**>(&image), RTLD_DL_LINKMAP) != 0 ? image : nullptr;
}

}  // namespace

bool is_library_code(Location location) {
  static const link_map* const own = image_of(reinterpret_cast<const void*>(&image_of));
  const std::string_view file = location.file;
  return file.empty() || file.find("include/c++/") != std::string_view::npos ||
         file.find("include/tegula/") != std::string_view::npos || image_of(file.data()) == own;
}

std::string find_source(Location location) {
  std::error_code ignored;
  const fs::path name = location.file;
  if (fs::is_regular_file(name, ignored)) return name;
  const link_map* const image = image_of(location.file.data());
  if (image == nullptr) return name;
  fs::path folder = fs::canonical(*image->l_name != '\0' ? image->l_name : "/proc/self/exe", ignored);
  while (folder.has_relative_path()) {
    folder = folder.parent_path();
    if (fs::is_regular_file(folder / name, ignored)) return (folder / name).lexically_normal();
  }
  return name;
}

std::vector<std::string> read_lines(const std::string& path) {
  std::vector<std::string> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.ends_with('\r')) line.pop_back();
    lines.push_back(std::move(line));
  }
  if (constexpr std::string_view mark = "\xef\xbb\xbf"; !lines.empty() && lines[0].starts_with(mark))
    lines[0].erase(0, mark.size());
  return lines;
}

}  // namespace tegula
