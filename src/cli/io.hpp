#pragma once

// The terminal, files and memory.

#include <fmt/core.h>

#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
#include "tegula/tools.hpp"

namespace tegula::cli {

// Control characters are spelled out, since names come from other people's files.
void write_line(std::FILE* stream, std::string_view line);
void print_verbatim(std::string_view text);

// A line of the result.
template <class... Values>
void say(fmt::format_string<Values...> format, Values&&... values) {
  write_line(stdout, fmt::format(format, std::forward<Values>(values)...));
}

// A line of progress, or an error.
template <class... Values>
void note(fmt::format_string<Values...> format, Values&&... values) {
  write_line(stderr, fmt::format(format, std::forward<Values>(values)...));
}

// A figure from one of /proc's tables, in bytes.
std::size_t system_figure(const std::string& table, std::string_view label);
// Fails if that many bytes are not available, before the system would end the process for using them.
void require_memory(std::size_t bytes, std::string_view user);

// Reads forwards only, so it may be a pipe.
class InputFile {
 public:
  explicit InputFile(std::string path);
  // Fewer bytes only at the end of the file.
  std::string read(std::size_t count = std::string::npos);
  // The same bytes, which the next read then gives again.
  std::string peek(std::size_t count);
  // The bytes that are left to read. A pipe's are not known.
  std::optional<std::size_t> size() const;
  const std::string& path() const { return path_; }
  [[noreturn]] void reject(std::string_view why) const;

 private:
  std::string path_;
  std::string peeked_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream_;
};

// Appears whole, or not at all.
class OutputFile {
 public:
  // Throws if it cannot be written.
  explicit OutputFile(const std::filesystem::path& path);
  void write(std::string_view contents);

 private:
  std::string name_;
  detail::OutputFiles files_;
};

}  // namespace tegula::cli
