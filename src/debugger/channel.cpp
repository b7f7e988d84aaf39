#include "debugger/channel.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/error.hpp"

namespace tegula::debugger {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Breakpoint, number, place, file, line, name, condition, is_enabled, was_found, hits)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Display, number, format, expression)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(State, breakpoints, displays, breakpoints_made, displays_made, values_printed,
                                   stops_at_once, listed_file, listed_line)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Message, state, command, output, error, is_stopped)

namespace {

constexpr int patience_ms = 20;

[[noreturn]] void fail_to(std::string_view action, const std::string& path) {
  fail(ErrorKind::device, "cannot {} the debugger at {}: {}", action, path, std::generic_category().message(errno));
}

// `attach` is bind or connect.
int open_socket(const std::string& path, int (*attach)(int, const sockaddr*, socklen_t), std::string_view action) {
  sockaddr_un address{AF_UNIX, {}};
  if (path.copy(address.sun_path, sizeof address.sun_path - 1) < path.size())
    fail(ErrorKind::device, "the path {} is too long for a socket: set TMPDIR to a shorter one", path);
  const int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (attach(descriptor, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) return descriptor;
  close(descriptor);
  fail_to(action, path);
}

// Calls `move` until all the bytes have gone, or the other side has.
bool move_all(char* bytes, size_t count, const auto& move) {
  while (count > 0) {
    const ssize_t moved = TEMP_FAILURE_RETRY(move(bytes, count));
    if (moved <= 0) return false;
    bytes += moved;
    count -= moved;
  }
  return true;
}

}  // namespace

Channel::Channel(const std::string& path) : descriptor_(open_socket(path, connect, "reach")) {}
Channel::~Channel() { close(descriptor_); }

// MessagePack takes text that is not UTF-8, as a source line may be.
void Channel::send(const Message& message) const {
  std::string bytes;
  nlohmann::json::to_msgpack(nlohmann::json(message), bytes);
  const size_t size = bytes.size();
  bytes.insert(0, reinterpret_cast<const char*>(&size), sizeof size);
  move_all(bytes.data(), bytes.size(),
           [&](char* at, size_t count) { return ::send(descriptor_, at, count, MSG_NOSIGNAL); });
}

std::optional<Message> Channel::receive() const {
  const auto take = [&](char* at, size_t count) { return read(descriptor_, at, count); };
  size_t size = 0;
  if (!move_all(reinterpret_cast<char*>(&size), sizeof size, take)) return std::nullopt;
  std::string bytes(size, '\0');
  if (!move_all(bytes.data(), size, take)) return std::nullopt;
  return nlohmann::json::from_msgpack(bytes).get<Message>();
}

Listener::Listener() : folder_(std::filesystem::temp_directory_path() / "tegula-XXXXXX") {
  if (mkdtemp(folder_.data()) == nullptr) fail_to("start", folder_);
  descriptor_ = open_socket(path(), bind, "start");
  listen(descriptor_, SOMAXCONN);
}

Listener::~Listener() {
  close(descriptor_);
  unlink(path().c_str());
  rmdir(folder_.c_str());
}

std::optional<int> Listener::accept() const {
  pollfd request{descriptor_, POLLIN, 0};
  const int accepted = poll(&request, 1, patience_ms) > 0 ? accept4(descriptor_, nullptr, nullptr, SOCK_CLOEXEC) : -1;
  return accepted >= 0 ? std::optional(accepted) : std::nullopt;
}

}  // namespace tegula::debugger
