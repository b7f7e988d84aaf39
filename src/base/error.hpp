#pragma once

#include <fmt/core.h>

#include <source_location>
#include <string>
#include <string_view>
#include <utility>

#include "tegula/error.hpp"

namespace tegula {

// A line of a user's source. `file` lives as long as the process.
struct Location {
  std::string_view file;
  int line = 0;
  int column = 0;

  Location() = default;
  Location(const std::source_location& where)
      : file(where.file_name()), line(static_cast<int>(where.line())), column(static_cast<int>(where.column())) {}
  // Keeps its own copy of the name.
  Location(const std::string& file_name, int line_number);
};

[[noreturn]] void throw_error(ErrorKind kind, Location location, fmt::string_view format, fmt::format_args values);

template <class... Values>
[[noreturn]] void fail(ErrorKind kind, Location location, fmt::format_string<Values...> format, Values&&... values) {
  throw_error(kind, location, format, fmt::make_format_args(values...));
}

template <class... Values>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Values...> format, Values&&... values) {
  throw_error(kind, {}, format, fmt::make_format_args(values...));
}

}  // namespace tegula
