#pragma once

// What the lowering knows of a GPU, and the few words in which CUDA C++ and OpenCL C differ.

#include <string>

#include "base/dtype.hpp"
#include "tegula/target.hpp"

namespace tegula::gpu {

inline constexpr int64_t warp_size = 32, warpgroup_size = 128;
inline constexpr int64_t vector_bytes = 16;

struct Dialect {
  int architecture = 0;  // CUDA's, as 80 or 90; 0 for OpenCL
  int64_t shared_bytes = 32 << 10;
  int64_t most_threads = 256;     // in a block
  int64_t most_parameters = 128;  // of an OpenCL kernel, each of 8 bytes
  int processors = 1;
  bool has_f64 = true;
  bool is_emulated = false;  // by PoCL, on a CPU
  bool uses_tf32 = false;
  bool is_timed = false;  // for the profiler. A CUDA kernel then notes its own start

  static Dialect cuda(int architecture);

  bool is_cuda() const { return architecture != 0; }
  bool has_tensor_cores() const { return architecture >= 80; }
  bool has_warpgroups() const { return architecture == 90; }
  // Whether a kernel may start while the one before it runs, and wait for it only before it touches memory.
  bool starts_early() const { return architecture >= 90; }
  // What each block may have if so many are to share a multiprocessor. The driver keeps 1 KiB for each.
  int64_t shared_bytes_of(int64_t blocks) const { return (shared_bytes + 1024) / blocks - 1024; }
  Target target() const;
  std::string key() const;
  // Defines the types, macros and functions that all kernels are written in.
  std::string prelude(bool is_rough) const;
};

}  // namespace tegula::gpu
