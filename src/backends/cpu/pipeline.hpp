#pragma once

#include "backends/cpu/abi.hpp"
#include "backends/cpu/machine.hpp"
#include "backends/cpu/toolchain.hpp"

namespace tegula::cpu {

struct Generated {
  std::string bytes;
  std::vector<GangShape> phases;
  int64_t workspace_bytes = 0;  // enough for any phase, and all the tasks of a gang
};

Generated generate(const ir::Module& module, const Machine& machine, Output output);

}  // namespace tegula::cpu
