#include "kernels/cost.hpp"

#include <algorithm>
#include <cmath>

#include "base/shape.hpp"

namespace tegula::kernels {
namespace {

// Shares of the second-level cache between which more and more of a working set misses it. Conflicts, what streams
// through and a core's other thread make that start early.
constexpr double roomy_cache = 0.15, crowded_cache = 1.4;
// Other programs' data is in the shared cache too.
constexpr double own_share_of_cache = 0.5;
constexpr double task_cycles = 120;
constexpr double block_cycles = 25;
constexpr double multiply_add_latency = 4;
// Weights are prefetched under the arithmetic. Activations only have the processor's own prefetching.
constexpr double exposed_weights = 0.2;
constexpr double exposed_activations = 0.6;

// The microkernel keeps a block of sums in registers: some rows of one panel of columns, `vectors` wide.
//
// - Its height is what the registers hold beside one row of the panel and one broadcast element, evened out over the
//   rows that it is given together.
// - One step along the depth is a multiply-add for each register of sums, and a load for each row and each vector. Both
//   issue `vector_units` at a time, side by side. No step is shorter than a multiply-add's latency, since each sum
//   waits for its last.
// - After the last step each row's sums are stored.
double panel_cycles(double rows, int64_t vectors, int64_t depth, int64_t height, const Target& target) {
  const auto width = static_cast<double>(vectors);
  const double tallest = std::clamp(std::floor((target.vector_registers - width - 1) / width), 1.0, 8.0);
  const double together = std::min(rows, static_cast<double>(height));
  const double block = together / std::ceil(together / tallest);
  const double step = std::max(std::max(block * width, block + width) / target.vector_units, multiply_add_latency);
  // Each block loads the whole panel, which slows a short one.
  return rows / block * (static_cast<double>(depth) * (step + width / 8) + block * (width + 2) + block_cycles);
}

}  // namespace

double fetch_cycles(double bytes, const Target& target) {
  if (bytes > own_share_of_cache * static_cast<double>(target.shared_cache)) return from_memory;
  const double taken = bytes / static_cast<double>(target.capacity(Space::cluster));
  return std::lerp(from_own_cache, from_shared_cache,
                   std::clamp((taken - roomy_cache) / (crowded_cache - roomy_cache), 0.0, 1.0));
}

double vectors_in(int64_t columns, const Target& target) {
  return static_cast<double>(ceil_div(columns, target.lanes));
}

double product_cycles(double rows, int64_t columns, int64_t depth, int64_t height, const Target& target) {
  if (rows == 0) return 0;
  const int64_t panel = target.mma_columns, panels = columns / panel, rest = ceil_div(columns % panel, target.lanes);
  return static_cast<double>(panels) * panel_cycles(rows, ceil_div(panel, target.lanes), depth, height, target) +
         (rest > 0 ? panel_cycles(rows, rest, depth, height, target) : 0);
}

// A thread that is done takes from the others, so uneven tasks leave about half of one over.
double busiest_share(double tasks, double fullness, int threads) {
  const double largest = 1 / (tasks * fullness);
  const double in_equal_numbers = std::min(std::ceil(tasks / threads) * largest, 1.0);
  return fullness < 1 ? std::min(in_equal_numbers, std::max(largest, 1.0 / threads + largest / 2)) : in_equal_numbers;
}

double phase_cycles(int threads) { return threads > 1 ? 2000 : 100; }

// The time of the busiest thread, as a roofline with imperfect overlap:
//
//   max(arithmetic, weights) + exposed_weights * min(arithmetic, weights) + exposed_activations * activations
//
// A thread's first read of an operand costs what the caller says. It reads its weights again for each of its tiles of
// rows, and its input for each of its tiles of columns. Such a read costs what `fetch_cycles` says of the bytes that
// have passed through the cache since the last: those of one task for the operand that neighbouring tasks share, and
// those of a sweep along the grid's fast axis for the other.
Prediction predict(const Work& work, const Footprint& operands, const Target& target, int threads) {
  const auto& [input, weights, others] = operands;
  const double tasks = work.batches * work.row_tiles * work.column_tiles;
  if (tasks == 0) return {};
  const double share = busiest_share(tasks, work.fullness, threads);

  // A thread's tasks are neighbours, so the slowest axes of the grid are the ones that are divided.
  double undivided = threads;
  const auto divide = [&](double tiles) {
    const double parts = std::min(undivided, tiles);
    undivided /= parts;
    return 1 / parts;
  };
  const double batches = divide(work.batches);
  const double slow = divide(work.rows_fastest ? work.column_tiles : work.row_tiles);
  const double fast = divide(work.rows_fastest ? work.row_tiles : work.column_tiles);
  const double rows = work.rows_fastest ? fast : slow, columns = work.rows_fastest ? slow : fast;
  const bool splits_rows = columns == 1;

  const double own_input = input.bytes * batches * rows * (work.shares_input ? 1 : columns);
  const double own_weights = weights.bytes * batches * columns;
  const double row_tile = input.bytes / work.batches / work.row_tiles;
  const double column_tile = weights.bytes / work.batches / work.column_tiles;
  const double in_task = row_tile + column_tile + work.scratch_bytes;
  const double in_sweep = in_task + (work.rows_fastest ? own_input : own_weights) / (work.batches * batches);
  const double input_again = work.shares_input ? work.column_tiles * columns - 1 : 0;
  const double weight_cycles =
      own_weights * (weights.cycles_per_byte +
                     (work.row_tiles * rows - 1) * fetch_cycles(work.rows_fastest ? in_task : in_sweep, target));
  const double activation_cycles =
      own_input * (std::max(input.cycles_per_byte, splits_rows ? 0 : from_shared_cache) +
                   input_again * (fetch_cycles(work.rows_fastest ? in_sweep : in_task, target) - from_own_cache)) +
      others.bytes * share * others.cycles_per_byte +
      2 * work.scratch_bytes * tasks * share * (fetch_cycles(in_task, target) - from_own_cache);

  const double arithmetic = (work.cycles - work.unstreamed + tasks * task_cycles) * share;
  return {std::max(arithmetic, weight_cycles) + exposed_weights * std::min(arithmetic, weight_cycles) +
              work.unstreamed * share + exposed_activations * activation_cycles,
          splits_rows};
}

}  // namespace tegula::kernels
