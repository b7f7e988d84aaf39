#include "base/error.hpp"

#include <mutex>
#include <set>

namespace tegula {

Error::Error(ErrorKind kind, const std::string& message, std::string file, int line, std::optional<std::int64_t> status)
    : std::runtime_error(file.empty() ? message : fmt::format("{}:{}: {}", file, line, message)),
      kind_(kind),
      file_(std::move(file)),
      line_(line),
      status_(status) {}

Location::Location(const std::string& file_name, int line_number) : line(line_number) {
  static std::mutex mutex;
  static std::set<std::string> names;
  const std::lock_guard lock(mutex);
  file = *names.insert(file_name).first;
}

void throw_error(ErrorKind kind, Location location, fmt::string_view format, fmt::format_args values) {
  throw Error(kind, fmt::vformat(format, values), std::string(location.file), location.line);
}

}  // namespace tegula
