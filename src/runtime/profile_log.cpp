#include "runtime/profile_log.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/error.hpp"

namespace tegula::runtime::profile {
namespace {

constexpr int64_t file_bytes = int64_t{1} << 29, room = file_bytes - 4096;
constexpr int64_t current_layout = 1;

[[noreturn]] void fail_to(std::string_view action) {
  fail(ErrorKind::file, "cannot {} the memory of a profile: {}", action, std::strerror(errno));
}

}  // namespace

Log::Log() : descriptor_(memfd_create("tegula-profile", MFD_CLOEXEC)) {
  if (descriptor_ < 0 || ftruncate(descriptor_, file_bytes) != 0) fail_to("make");
  map();
  header_->layout = current_layout;
}

Log::Log(const std::string& location) : descriptor_(open(location.c_str(), O_RDWR | O_CLOEXEC)) {
  if (descriptor_ < 0) fail_to("open");
  if (lseek(descriptor_, 0, SEEK_END) == file_bytes) map();
  if (header_ == nullptr || header_->layout != current_layout)
    fail(ErrorKind::file, "{} is not a profile that this Tegula can write to", location);
}

Log::~Log() {
  munmap(header_, file_bytes);
  close(descriptor_);
}

void Log::map() {
  void* const memory = mmap(nullptr, file_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, descriptor_, 0);
  if (memory == MAP_FAILED) fail_to("map");
  header_ = static_cast<Header*>(memory);
}

// Unlike an inherited descriptor, it reaches a child's children whatever they close.
std::string Log::location() const { return fmt::format("/proc/{}/fd/{}", getpid(), descriptor_); }

bool Log::is_full() const { return header_->events > most_events || header_->bytes > room; }

char* Log::append(std::string_view entry) const {
  const int64_t start = header_->bytes.fetch_add(std::ssize(entry) + 1);
  if (start + std::ssize(entry) >= room) return nullptr;
  char* const place = reinterpret_cast<char*>(header_ + 1) + start;
  *place = '\n';
  entry.copy(place + 1, entry.size());
  return place + 1;
}

std::string_view Log::text() const {
  return {reinterpret_cast<const char*>(header_ + 1), static_cast<size_t>(std::min(header_->bytes.load(), room))};
}

}  // namespace tegula::runtime::profile
