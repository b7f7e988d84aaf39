#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tegula::runtime {

// An open file or folder.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int number() const { return number_; }
  bool is_open() const { return number_ >= 0; }

 private:
  int number_;
};

// Where the environment says that compiled kernels are kept. Empty for nowhere.
std::string cache_folder();

// Bytes by key, one file each, in a folder that processes share. Since the bytes are run as code, it uses only what
// nobody but this user or root can write. No failure is an error: the entry is simply not there.
class DiskCache {
 public:
  explicit DiskCache(std::string folder, std::int64_t byte_limit = std::int64_t{512} << 20);

  std::optional<std::string> find(std::string_view key) const;
  void store(std::string_view key, std::string_view bytes) const;

 private:
  void trim() const;

  std::string path_;
  Descriptor folder_;  // all access goes through it, so the folder that was checked is the one that is used
  std::int64_t byte_limit_;
};

}  // namespace tegula::runtime
