#pragma once

// How generated code is called. It calls nothing itself but the C library's memcpy, and the host's `report`.

#include <string>

#include "base/dtype.hpp"

namespace tegula::cpu {

struct Host {
  // For a `print`, `values` has each operand's row-major elements. For a failed `check` it is null, and the phase
  // returns straight afterwards.
  void (*report)(const Host* host, int64_t site, int64_t task, const std::byte* const* values);
};

// `words` is Launch::words. The workspace is the calling thread's own, and lies on a 64-byte boundary.
using PhaseFunction = void (*)(const Word* words, std::byte* workspace, int64_t first_task, int64_t last_task,
                               const Host* host);

inline std::string phase_symbol(size_t phase) { return "phase_" + std::to_string(phase); }

}  // namespace tegula::cpu
