// An entry is a Header, the whole key, and then the bytes. Its name is only a hash of the key.

#include "runtime/launch/disk_cache.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <tuple>
#include <vector>

namespace tegula::runtime {
namespace {

struct Header {
  std::uint64_t checksum = 0;  // of all that follows the header
  std::uint64_t key_size = 0;
};

std::uint64_t checksum_of(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string entry_name(std::string_view key) {
  return fmt::format("{:016x}.tegula", std::hash<std::string_view>()(key));
}

// Entries, and what a killed writer left. The folder may hold the user's own files too.
bool is_ours(const char* name) { return fnmatch("????????????????.tegula*", name, 0) == 0; }

// Root could replace the program itself, so what root owns is as safe as what the user does.
bool is_trusted(const struct stat& status, const std::string& path) {
  if ((status.st_uid == geteuid() || status.st_uid == 0) && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0) return true;
  static std::atomic_flag warned;
  if (!warned.test_and_set())
    std::fprintf(stderr, "tegula: not using %s as a kernel cache: another user owns it or can write to it\n",
                 path.c_str());
  return false;
}

int open_trusted_folder(const std::string& path) {
  if (path.empty()) return -1;
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    mkdir(path.substr(0, end).c_str(), S_IRWXU);
  }
  const int folder = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  struct stat status{};
  if (folder < 0 || (fstat(folder, &status) == 0 && is_trusted(status, path))) return folder;
  close(folder);
  return -1;
}

}  // namespace

Descriptor::~Descriptor() {
  if (is_open()) close(number_);
}

std::string cache_folder() {
  if (const char* chosen = std::getenv("TEGULA_CACHE_DIR")) return chosen;
  if (const char* caches = std::getenv("XDG_CACHE_HOME"); caches != nullptr && caches[0] == '/')
    return std::string(caches) + "/tegula";
  const char* home = std::getenv("HOME");
  return home != nullptr && home[0] != '\0' ? std::string(home) + "/.cache/tegula" : std::string();
}

DiskCache::DiskCache(std::string folder, std::int64_t byte_limit)
    : path_(std::move(folder)), folder_(open_trusted_folder(path_)), byte_limit_(byte_limit) {}

std::optional<std::string> DiskCache::find(std::string_view key) const {
  if (!folder_.is_open()) return std::nullopt;
  const std::string name = entry_name(key);
  const Descriptor file(openat(folder_.number(), name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  struct stat status{};
  if (!file.is_open() || fstat(file.number(), &status) != 0 || !is_trusted(status, path_ + '/' + name) ||
      status.st_size > byte_limit_)
    return std::nullopt;
  std::string entry(static_cast<size_t>(status.st_size), '\0');
  Header header;
  if (entry.size() < sizeof header || read(file.number(), entry.data(), entry.size()) != status.st_size)
    return std::nullopt;
  std::memcpy(static_cast<void*>(&header), entry.data(), sizeof header);
  const std::string_view body = std::string_view(entry).substr(sizeof header);
  if (header.key_size != key.size() || !body.starts_with(key) || header.checksum != checksum_of(body))
    return std::nullopt;
  futimens(file.number(), nullptr);  // trim() spares what was used last
  return std::string(body.substr(key.size()));
}

void DiskCache::store(std::string_view key, std::string_view bytes) const {
  if (!folder_.is_open()) return;
  const std::string body = std::string(key).append(bytes);
  const Header header{checksum_of(body), key.size()};
  const std::string entry = std::string(reinterpret_cast<const char*>(&header), sizeof header) + body;
  const std::string name = entry_name(key);
  const std::string draft = fmt::format("{}.{:08x}", name, std::random_device()());
  const int folder = folder_.number();
  const Descriptor file(openat(folder, draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file.is_open()) return;
  if (write(file.number(), entry.data(), entry.size()) != std::ssize(entry) ||
      renameat(folder, draft.c_str(), folder, name.c_str()) != 0)
    unlinkat(folder, draft.c_str(), 0);

  // Listing the folder costs more than a store, so a process does it first and then once in a while.
  static std::atomic<std::int64_t> unchecked = std::int64_t{1} << 62;
  if ((unchecked += std::ssize(entry)) > byte_limit_ / 16) {
    unchecked = 0;
    trim();
  }
}

void DiskCache::trim() const {
  DIR* const listing = fdopendir(openat(folder_.number(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (listing == nullptr) return;
  std::vector<std::tuple<time_t, long, std::int64_t, std::string>> entries;  // when used, size, name
  while (const dirent* file = readdir(listing)) {
    struct stat status{};
    if (is_ours(file->d_name) && fstatat(folder_.number(), file->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
      entries.emplace_back(status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_size, file->d_name);
  }
  closedir(listing);
  std::ranges::sort(entries, std::greater());
  std::int64_t kept = 0;
  for (const auto& [seconds, nanoseconds, size, name] : entries)
    if ((kept += size) > byte_limit_) unlinkat(folder_.number(), name.c_str(), 0);
}

}  // namespace tegula::runtime
