#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

#include "tegula/export.hpp"

namespace tegula {

enum class ErrorKind : std::uint8_t {
  trace,        // a kernel breaks a rule of the language
  argument,     // a call was given the wrong buffers, inputs or settings
  fault,        // a running kernel failed a check, aborted or exited
  file,         // a file is missing, damaged or of another kind
  unsupported,  // valid, but needs something that Tegula lacks
  device,       // a device is unknown, unavailable or out of memory
  internal,     // a bug in Tegula
};

// what() reads "file:line: message", or only the message where no source line is to blame.
class TEGULA_API Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message, std::string file = {}, int line = 0,
        std::optional<std::int64_t> status = {});

  ErrorKind kind() const noexcept { return kind_; }
  const std::string& file() const noexcept { return file_; }
  int line() const noexcept { return line_; }
  // What a kernel gave tg::exit.
  std::optional<std::int64_t> status() const noexcept { return status_; }

 private:
  ErrorKind kind_;
  std::string file_;
  int line_;
  std::optional<std::int64_t> status_;
};

}  // namespace tegula
