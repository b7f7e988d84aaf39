#pragma once

#include <string>

#include "backends/cpu/cpu.hpp"
#include "backends/cpu/toolchain.hpp"

namespace tegula::cpu {

// The processor that code is generated for, and the shape of that code.
struct Machine {
  std::string triple;
  std::string cpu;
  std::string features;
  int64_t lanes = 0;  // 32-bit elements in a vector
  int64_t registers = 0;
  Dots dots = Dots::none;
  bool emulates_dots = false;  // the processor lacks them, at least at this width
  bool is_host = false;
  int debug_level = 0;

  explicit Machine(const Options& options);

  bool is_x86() const { return triple.starts_with("x86_64"); }

  // The microkernel's block of accumulators: elements in a vector, columns, and the most rows for so many vectors.
  int64_t vector_of(DType type) const { return size_of(type) == 8 ? lanes / 2 : lanes; }
  int64_t panel_of(DType type) const { return vector_of(type) * (registers >= 32 ? 4 : 2); }
  int64_t rows_for(int64_t vectors, int64_t other_registers = 0) const;

  Target target() const;
};

}  // namespace tegula::cpu
