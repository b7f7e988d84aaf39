#pragma once

// How generated code is called. It calls nothing itself but the C library's memcpy, and the functions of its Host.

#include <string>

#include "base/dtype.hpp"

namespace tegula::cpu {

inline constexpr int64_t workspace_alignment = 64;

// Generated code sees a Host, and a GangHost, as an array of words in this order.
enum class HostWord : std::uint8_t { report, reserve, context, barrier, cluster_workspace, abandoned };

struct Host {
  // For a `print`, `values` has each operand's row-major elements. For a failed `check` it is null, and the phase
  // returns straight afterwards.
  void (*report)(const Host* host, int64_t site, int64_t task, const std::byte* const* values);
  // Sets `memory` to room for a scratch with run-time extents, good until the thread's next call. After null, the phase
  // returns.
  void (*reserve)(const Host* host, int64_t dtype, int64_t rank, const int64_t* extents, std::byte** memory);
  const void* context;  // for those two
};

// What the phase of a gang gets, along with one task at a time.
struct GangHost : Host {
  void (*barrier)(GangHost* host, int64_t scope, int64_t number);
  std::byte* cluster_workspace;  // that of the cluster's first task, where its shared scratches lie
  int64_t abandoned = 0;         // if a barrier sets it, the phase returns
};

struct GangShape {
  int64_t clusters = 0;  // 0 for a phase of lone tasks
  int64_t cores = 0;

  int64_t tasks() const { return clusters * cores; }
};

// `words` is Launch::words. The workspace is the caller's own.
using PhaseFunction = void (*)(const Word* words, std::byte* workspace, int64_t first_task, int64_t last_task,
                               const Host* host);

// The same, as Emitter spells it.
inline constexpr std::string_view phase_parameters = "Ppiip";

inline std::string phase_symbol(size_t phase, const std::string& prefix = {}) {
  return prefix + "phase_" + std::to_string(phase);
}

}  // namespace tegula::cpu
