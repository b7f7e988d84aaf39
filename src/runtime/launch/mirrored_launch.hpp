#pragma once

#include <vector>

#include "runtime/memory/device_memory.hpp"

namespace tegula::runtime {

// A launch whose views point at the host's memory, made fit for a device that cannot reach it. On any other device it
// stays as it is, and nothing is copied.
class MirroredLaunch {
 public:
  MirroredLaunch(const Backend& backend, Launch launch);

  const Launch& launch() const { return launch_; }
  void upload() const;
  // Uploads, runs, and downloads what may have been written.
  void run(int threads) const;

 private:
  const Backend& backend_;
  Launch launch_;
  std::vector<Buffer> memory_;
  std::vector<DeviceMemory::Run> all_, written_;
};

}  // namespace tegula::runtime
