#pragma once

// The cost model of a matmul's tiles on a GPU, which convolutions share. It counts the cycles of one multiprocessor,
// and its figures are fitted to an H100.

#include <functional>

#include "kernels/family.hpp"
#include "kernels/matmul/tiling.hpp"

namespace tegula::kernels {

inline constexpr double gpu_cycles_per_ms = 1.7e6;

// A power of two in the range that is at least the extent, if there is one.
std::int64_t covering(std::int64_t extent, std::int64_t least, std::int64_t most);

struct GpuProduct {
  std::int64_t rows = 1, columns = 1;
  std::int64_t depth = 1, taps = 1;  // each sum has a run of that depth for each tap
  DType type = f32;
  bool b_is_k_major = false;
  bool is_image = false;                                // its rows are pixels, of which a tile has a power of two
  std::function<std::int64_t(std::int64_t)> row_tiles;  // how many there are of some height
  EpilogueCost epilogue = {};
};

struct GpuTiling {
  std::int64_t rows = 1, columns = 1, depth = 1;
  Pieces pieces = {};
  double cycles = 0;
};

// All that the device has registers for, the fastest first.
std::vector<GpuTiling> gpu_tilings(const GpuProduct& product, const Target& target);

}  // namespace tegula::kernels
