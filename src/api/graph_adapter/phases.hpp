#pragma once

// Splits a graph into supported and unsupported stretches that can run one after another.

#include <cstddef>
#include <vector>

namespace tegula::api {

struct PhasedOp {
  bool is_supported = false;
  bool is_constant = false;        // it reads no input, so it is best placed with what reads it
  std::vector<size_t> reads = {};  // earlier ops
};

// Each op's phase, counted from 0 with none left out. A phase has ops of one sort, and none reads a later phase. There
// are as few phases as possible, and then as few supported ones.
std::vector<size_t> assign_phases(const std::vector<PhasedOp>& ops);

}  // namespace tegula::api
