#pragma once

#include <span>
#include <vector>

#include "backends/cpu/abi.hpp"
#include "backends/cpu/toolchain.hpp"
#include "runtime/profile.hpp"

namespace tegula::cpu {

// A kernel's first packed matrix. `panel` is 0 if it has none.
struct PackedWeights {
  size_t word = 0;  // of its address, among a launch's
  int64_t panel = 0, element_bytes = 0;
};

struct NativeCode : runtime::Code {
  NativeCode(std::string_view object_file, std::vector<GangShape> phase_gangs, int64_t workspace, PackedWeights packed,
             const std::string& symbol_prefix, int debug_level);

  LoadedObject object;
  std::vector<PhaseFunction> phases;
  std::vector<GangShape> gangs;  // of each phase
  int64_t workspace_bytes;
  PackedWeights weights;
};

// As Backend::run, for launches of NativeCode.
void execute(std::span<const runtime::Launch> launches, int threads, runtime::profile::Run& recorded);

}  // namespace tegula::cpu
