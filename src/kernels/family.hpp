#pragma once

// What a family of kernels, such as matmul, implements. An op of a family is an *anchor*: it has a loop structure of
// its own. The element-wise ops after it join its epilogue, and those before it may be its prologue.
//
// A family is a struct that holds whatever its code depends on, such as a window's size. It has a row in families.def,
// and these members:
//
//   Schedule        the type of its tile sizes and loop order: a Shape, or a struct with `text()` and `numbers()`
//   traits          what the planner and the scheduler must know of it
//   operand_count   how many operands its op has
//   fields          visits each data member with its name, for the graph's text form
//   candidates      the schedules that suit a processor with caches, each with its work for the cost model
//   on_gpu          the schedule for a GPU, or candidates with their cycles. Without it, the first candidate serves
//   on_scratchpad   the schedule for a device whose tiles must fit in a core's memory
//   tile            in place of those three, for a family with one schedule everywhere: a tile of its result
//   trace           the kernel itself, in the public language

#include <array>
#include <span>
#include <utility>
#include <vector>

#include "kernels/cost.hpp"
#include "kernels/epilogue.hpp"
#include "kernels/prologue.hpp"
#include "kernels/reduce/rows.hpp"

namespace tegula::kernels {

struct Traits {
  bool multiplies = false;            // its first operand by its second, which the cost model counts as weights
  bool packs_weights = false;         // later operands that are constant come from tg::pack
  bool joins_nests = false;           // it can be a stage of a loop nest
  bool reads_sparsely = false;        // it touches only a little of its first operand
  bool wants_dense_operands = false;  // others are copied first
  bool keeps_types = false;           // its operands and results are never stored as narrower or wider floats
  // Its tiles are runs along the result's last axis, so a result that is wanted in another order is transposed later.
  bool stores_runs = false;
  // The result starts as the first operand, and the kernel changes it where it lies. It has no epilogue.
  bool updates = false;
  // It reads the operands from `first_input` up to `end_of_inputs` only through Invocation::inputs.
  std::size_t first_input = 0, end_of_inputs = 0;
  std::size_t side_results = 0;       // its last operands are blanks, which it writes, or works in
  bool strides_side_results = false;  // they may have any strides, and so can be written where they are wanted
};

using Axes = std::vector<RowAxis>;

Shape extents_of(const Axes& axes);

struct OperandForm {
  DType dtype = f32;
  Shape shape;
  Shape strides;
  bool is_packed = false;
};

// What the ops in an epilogue take for each element of the result, on a GPU.
struct EpilogueCost {
  double instructions = 0;
  std::int64_t loaded_bytes = 0, stored_bytes = 0;
};

// One op, with numbers for all its extents.
struct Problem {
  Axes result;  // or the part of it that one task of a nest has
  std::vector<OperandForm> operands;
  bool depth_is_fixed = true;
  bool bordered = false;  // the first operand has its padding written out
  // Otherwise the extents that are not fixed are only typical. On a processor, the schedule must then give the same
  // bits as one for any bounds would.
  bool is_bounded = true;
  EpilogueCost epilogue = {};

  // The first operand's last axis: a matmul's K.
  RowAxis depth() const { return {operands[0].shape.back(), depth_is_fixed}; }
};

// What the tiles of one kernel must fit in, and what they cost.
struct Room {
  Target target;
  std::int64_t bytes = 0;         // of core memory
  DType operand = f32;            // what the template itself loads
  std::int64_t result_bytes = 0;  // for each element of the result's tile: all that the fused ops load, hold and store
};

template <class Schedule>
using Candidates = std::vector<std::pair<Schedule, Work>>;

// The work of tasks that each make one tile.
Work work_in_tiles(const Axes& axes, const Shape& tile, double cycles);
// For a family with one schedule, whose time goes in `loads` vector ops for each vector of the result.
Candidates<Shape> only_tile(const Problem& problem, const Shape& tile, std::int64_t loads, const Target& target);

// What `trace` works on.
struct Invocation {
  const View& result;  // gives only its extents: `finish` stores
  std::span<const View> operands;
  std::span<const Input> inputs;   // the same, with their prologues
  const std::array<Tile, 2>& pad;  // of a window: above, and on the left
  const Loops& loops;
  const Epilogue& finish;
  const EarlierStages& earlier_stages;
};

}  // namespace tegula::kernels
