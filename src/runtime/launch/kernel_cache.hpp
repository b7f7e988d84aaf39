#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "runtime/backend.hpp"
#include "tegula/device.hpp"

namespace tegula::runtime {

// One back end's code, by canonical IR: from memory, else from disk, else compiled. Safe from many threads.
class KernelCache {
 public:
  explicit KernelCache(const Backend& backend);

  std::shared_ptr<const Code> code_for(const ir::Module& module);

  // Unlike an address, never that of an earlier back end.
  int64_t serial_number() const { return serial_number_; }
  void count_trace() { ++traced_; }
  void count_compilation() { ++compiled_; }
  DeviceStatistics statistics() const { return {traced_, compiled_, loaded_}; }

 private:
  struct Entry {
    std::mutex mutex;  // held while compiling, so that equal modules compile once
    std::shared_ptr<const Code> code;
  };

  std::shared_ptr<const Code> load_or_compile(const ir::Module& module, const std::string& text);

  const Backend& backend_;
  int64_t serial_number_;
  std::mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
  std::atomic<int64_t> traced_ = 0;
  std::atomic<int64_t> compiled_ = 0;
  std::atomic<int64_t> loaded_ = 0;
};

}  // namespace tegula::runtime
