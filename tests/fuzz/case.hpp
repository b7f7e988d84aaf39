#pragma once

#include <set>
#include <vector>

#include "arguments.hpp"
#include "backends/sim/chip.hpp"

namespace tegula::fuzz {

// A random kernel. It is free of races, and the language fixes all its results but those that `approximates` marks.
struct Case {
  uint64_t seed = 0;
  const sim::Chip* chip = nullptr;  // the kernel has only the memories, copies and gangs that this has, if any
  bool only_multiplies = false;     // it is one phase, whose tasks each compute a tile of a product
  std::set<uint64_t> omitted = {};  // parts that are left out, to shrink a failure

  std::vector<Argument> arguments = {};
  std::vector<uint64_t> parts = {};  // its phases, statements and expressions, outer ones first
  bool signed_zeros = false;         // whether the sign of every zero is fixed too
  bool is_strict = false;
};

Case make_case(uint64_t seed, const sim::Chip* chip, bool only_multiplies, std::set<uint64_t> omitted = {});
// The kernel refers to the case.
Kernel make_kernel(Case& test);

}  // namespace tegula::fuzz
