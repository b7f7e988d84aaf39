#include "io.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "tegula/error.hpp"
#include "tegula/tools.hpp"

namespace tegula::cli {
namespace {

[[noreturn]] void fail_to(std::string_view action, const std::string& path, int code = errno) {
  throw Error(ErrorKind::file, fmt::format("cannot {} {}: {}", action, path, std::generic_category().message(code)));
}

}  // namespace

void print_verbatim(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    fail_to("write", "to standard output");
}

void write_line(std::FILE* stream, std::string_view line) {
  std::string text;
  for (const unsigned char byte : line) {
    if (std::iscntrl(byte) && byte != '\n') text += fmt::format("\\x{:02x}", byte);
    else text += static_cast<char>(byte);
  }
  text += '\n';
  if (stream == stdout) print_verbatim(text);
  else std::fputs(text.c_str(), stream);
}

std::size_t system_figure(const std::string& table, std::string_view label) {
  const std::string text = InputFile(table).read();
  return std::stoull(text.substr(text.find(label) + label.size())) * 1024;
}

void require_memory(std::size_t bytes, std::string_view user) {
  if (bytes < 1 << 26) return;  // not worth asking
  if (const double available = detail::available_memory(); static_cast<double>(bytes) > available)
    throw Error(ErrorKind::device, fmt::format("{} needs {} MB of memory, but {:.0f} MB are available", user,
                                               bytes >> 20, available / 0x1p20));
}

InputFile::InputFile(std::string path) : path_(std::move(path)), stream_(std::fopen(path_.c_str(), "rb"), std::fclose) {
  if (!stream_) fail_to("read", path_);
}

std::string InputFile::read(std::size_t count) {
  // In steps, because the count may come from a damaged header.
  constexpr std::size_t step = 1 << 16;
  std::string bytes = peeked_.substr(0, count);
  peeked_.erase(0, count);
  while (bytes.size() < count && !std::feof(stream_.get())) {
    const std::size_t start = bytes.size();
    bytes.resize(start + std::min(step, count - start));
    bytes.resize(start + std::fread(&bytes[start], 1, bytes.size() - start, stream_.get()));
    if (std::ferror(stream_.get())) fail_to("read", path_);
  }
  return bytes;
}

std::string InputFile::peek(std::size_t count) {
  std::string bytes = read(count);
  peeked_.insert(0, bytes);
  return bytes;
}

std::optional<std::size_t> InputFile::size() const {
  struct stat status = {};
  if (fstat(fileno(stream_.get()), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  return std::max<std::int64_t>(status.st_size - std::ftell(stream_.get()), 0) + peeked_.size();
}

void InputFile::reject(std::string_view why) const { throw Error(ErrorKind::file, fmt::format("{}: {}", path_, why)); }

OutputFile::OutputFile(const std::filesystem::path& path)
    : name_(path.filename()), files_(path.has_parent_path() ? path.parent_path() : ".") {
  if (name_.empty() || std::filesystem::is_directory(path)) fail_to("write", path, EISDIR);
  if (std::filesystem::is_other(path))
    throw Error(ErrorKind::file, fmt::format("cannot replace {}: it is not a regular file", path.string()));
}

void OutputFile::write(std::string_view contents) {
  files_.add(name_, contents);
  files_.commit();
}

}  // namespace tegula::cli
