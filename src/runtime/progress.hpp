#pragma once

#include <chrono>
#include <mutex>
#include <string>

namespace tegula::runtime {

// A line on standard error, if that is a terminal and the work is slow, which is erased at the end. While one lives,
// others show nothing. Safe from many threads.
class Progress {
 public:
  // With no total, it only counts.
  explicit Progress(std::string work, size_t total = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void step();

 private:
  std::string work_;
  size_t total_, done_ = 0;
  bool has_line_, is_shown_ = false;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::mutex mutex_;
};

}  // namespace tegula::runtime
