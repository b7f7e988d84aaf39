#pragma once

#include "backends/cpu/machine.hpp"
#include "backends/cpu/toolchain.hpp"

namespace tegula::cpu {

struct Generated {
  std::string bytes;
  int64_t phases = 0;
  int64_t workspace_bytes = 0;  // enough for any phase
};

Generated generate(const ir::Module& module, const Machine& machine, Output output);

}  // namespace tegula::cpu
