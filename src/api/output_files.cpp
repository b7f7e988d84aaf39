#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <system_error>

#include "base/error.hpp"
#include "tegula/tools.hpp"

namespace tegula::detail {
namespace {

[[noreturn]] void fail_to(std::string_view action, const std::string& path, int code = errno) {
  fail(ErrorKind::file, "cannot {} {}: {}", action, path, std::generic_category().message(code));
}

}  // namespace

OutputFiles::OutputFiles(std::filesystem::path folder) : folder_(std::move(folder)) {
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error) fail_to("make the folder", folder_, error.value());
  std::string staging = folder_ / ".tegula-XXXXXX";
  if (mkdtemp(staging.data()) == nullptr) fail_to("write in", folder_);
  staging_ = staging;
}

OutputFiles::~OutputFiles() {
  std::error_code ignored;
  std::filesystem::remove_all(staging_, ignored);
}

void OutputFiles::add(const std::string& name, std::string_view contents) {
  // Found now, and not when half of the files have been renamed.
  if (std::filesystem::is_directory(folder_ / name)) fail_to("write", folder_ / name, EISDIR);
  std::ofstream stream(staging_ / name, std::ios::binary);
  stream << contents;
  stream.close();
  if (!stream) fail_to("write", folder_ / name);
  names_.push_back(name);
}

void OutputFiles::commit() {
  for (const std::string& name : names_)
    if (std::rename((staging_ / name).c_str(), (folder_ / name).c_str()) != 0) fail_to("write", folder_ / name);
}

}  // namespace tegula::detail
