#pragma once

// What the host must know to launch a module's kernels, and how they answer.

#include <array>
#include <string>
#include <vector>

#include "base/dtype.hpp"

namespace tegula::gpu {

// Each kernel takes these, then the number of tasks, the workspace, the report, and its step: a number above 0.
// One that starts early is then told whether it is independent of those before it.
struct Argument {
  size_t word = 0;  // of the launch
  bool is_address = false;
  DType type = i64;  // a number goes as its bits, in 64
};

// The bits of a kernel's argument `order`, where kernels start before those ahead of them have ended.
struct Order {
  static constexpr Word independent = 1;  // of the kernels that may still be running
  static constexpr Word next_waits = 2;   // so it may start at once
  static constexpr Word first = 4;        // of its list
};

struct PhaseShape {
  int64_t threads = 1;  // of a block
  int64_t tasks = 1;    // that a block runs at once
  int64_t shared_bytes = 0;
  int64_t workspace_bytes = 0;  // for each block
  int64_t resident = 0;         // if not 0, just so many blocks on each multiprocessor take all the tasks in turn
  int64_t cluster = 1;          // the number of blocks is a multiple of this
  // It takes its buffers, and then one more that holds all its numbers in order, since as parameters they are too many.
  bool has_number_table = false;
};

inline constexpr size_t most_tma_axes = 5;
inline constexpr int64_t longest_tma_axis = 1 << 30;

// A phase's kernel takes a description of an argument for each of its `fetch` ops, after all else.
struct TensorMap {
  using Numbers = std::array<int64_t, most_tma_axes>;

  size_t phase = 0;
  size_t word = 0;  // the argument's first
  int64_t argument_rank = 0, rank = 0, element_bytes = 0;
  bool rounds_to_tf32 = false;
  Numbers axes = {}, counts = {}, steps = {}, scales = {}, inner_extents = {};  // as in TmaLoad::Side

  bool operator==(const TensorMap&) const = default;
};

struct Program {
  std::vector<Argument> arguments;
  std::vector<PhaseShape> phases;
  std::vector<TensorMap> boxes;
  bool reports = false;  // a fault, or what it prints
  bool prints = false;
  std::string name;
  std::string code;  // source, or what the driver made of it

  std::string symbol(size_t phase) const { return phase == 0 ? name : name + "_phase_" + std::to_string(phase); }
};

// The words at the start of the report. The first fault is kept. Each print then adds its step, its site, its task
// and its elements.
enum Report : std::uint8_t {
  fault_step,
  fault_site,
  fault_task,
  missing_task,
  missing_state,
  printed_words,
  first_print
};
inline constexpr int64_t report_words = 1 << 20;

// Sites that are no check. A deadlock's is this less its task's state.
inline constexpr int64_t staging_site = -1, deadlock_site = -2;
// A copy between views that overlap goes through memory of this size.
inline constexpr int64_t staging_bytes = 16 << 20;
// A gang's task that waits at barrier n has the state 2 n, plus 1 if that is the whole gang's.
inline constexpr int64_t has_ended = -1, has_not_started = -2;

}  // namespace tegula::gpu
