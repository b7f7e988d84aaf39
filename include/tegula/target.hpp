#pragma once

#include <array>
#include <cstdint>

#include "tegula/types.hpp"

namespace tegula {

enum class Space : std::uint8_t { global, chip, cluster, core, weight, spill };
enum class DeviceKind : std::uint8_t { interp, cpu, gpu, sim };

// What a kernel may know about the device it is traced for. The thread count is left out on purpose: results must not
// depend on it.
struct Target {
  DeviceKind kind = DeviceKind::interp;
  int lanes = 1;  // 32-bit elements in a vector
  int vector_registers = 0;
  int cores_per_cluster = 1;
  int alignment = 64;   // bytes; every Scratch starts on such a boundary
  int mma_rows = 1;     // an mma runs best on multiples of this many rows
  int mma_columns = 1;  // and columns
  std::array<std::int64_t, 6> capacities{};
  int clusters = 0;                // of a simulated device; 0 where a gang of any size runs
  std::uint32_t matrix_types = 0;  // a bit for each DType
  int vector_units = 2;            // multiply-adds of whole vectors that a core starts in a cycle
  std::int64_t shared_cache = 0;   // bytes in the last level of a processor's cache

  // Bytes that fit, 0 where the space is absent. On cpu `core` is the L1 data cache and `cluster` the L2: a guide to
  // speed, not a limit.
  std::int64_t capacity(Space space) const { return capacities.at(static_cast<std::size_t>(space)); }
  // Whether a matrix unit multiplies operands of this type. Any other mma runs on the vector unit.
  bool has_matrix_unit(DType type) const { return (matrix_types >> static_cast<unsigned>(type) & 1U) != 0; }
};

}  // namespace tegula
