#pragma once

// A step of a language model is a chain of short matmuls that wait for memory, and between them the memory would be
// idle. So a thread that waits for a phase to end fetches the packed weights that it will want next.

#include <span>

#include "runtime/backend.hpp"

namespace tegula::cpu {

class WeightFetcher {
 public:
  // For the first of the coming launches that has packed weights. With few rows, each thread has a share of the
  // columns.
  WeightFetcher(std::span<const runtime::Launch> coming, int thread, int threads);

  // A few cache lines, so that the caller can soon look again whether the wait is over. False once there are no more.
  bool fetch_some();

 private:
  const std::byte* next_ = nullptr;
  const std::byte* end_ = nullptr;
};

}  // namespace tegula::cpu
