#pragma once

#include <span>
#include <vector>

#include "backends/cpu/abi.hpp"
#include "backends/cpu/toolchain.hpp"
#include "runtime/profile.hpp"

namespace tegula::cpu {

struct NativeCode : runtime::Code {
  NativeCode(std::string_view object_file, std::vector<GangShape> phase_gangs, int64_t workspace,
             const std::string& symbol_prefix, int debug_level);

  LoadedObject object;
  std::vector<PhaseFunction> phases;
  std::vector<GangShape> gangs;  // of each phase
  int64_t workspace_bytes;
};

// As Backend::run, for launches of NativeCode.
void execute(std::span<const runtime::Launch> launches, int threads, runtime::profile::Run& recorded);

}  // namespace tegula::cpu
