#pragma once

#include "backends/sim/chip.hpp"
#include "ir/ir.hpp"

namespace tegula::sim {

// What an op that touches no view asks of a core.
struct Cost {
  enum class Unit : std::uint8_t { none, scalar, vector, matrix };

  Unit unit = Unit::none;
  Cycles cycles = 0;
  int64_t work = 0;  // vector bytes or multiply-adds; moving bytes is not work
  int64_t core_bytes_read = 0;
  int64_t weight_bytes_read = 0;
  int64_t core_bytes_written = 0;
};

Cost cost_of(const Chip& chip, const ir::Op& op);
// Of so many passes of the vector unit over the bytes.
Cycles vector_cycles(const Chip& chip, int64_t bytes, double passes = 1);

}  // namespace tegula::sim
