#include "kernels/matmul/matmul.hpp"

#include <algorithm>
#include <bit>

#include "base/dtype.hpp"
#include "base/shape.hpp"
#include "kernels/summation.hpp"

namespace tegula::kernels {
namespace {

constexpr int64_t varying_depth = 32;
// For each vector of a `b` that is not packed, and so is copied, or even transposed, for each tile.
constexpr double repacking_cycles = 3;
constexpr double turning_cycles = 6;
// For each byte of a `b` that is read in runs shorter than a panel's rows, which prefetchers follow less well.
constexpr double short_run_cycles = from_memory / 2;
// A `b` of this many elements is unlikely to be in a core's cache. Wide, shallow tiles then make each copy serve more
// products, and leave room in the cache for the next operands.
constexpr int64_t large_operand = 1 << 17;
constexpr int64_t shallow_step = 128, tallest_tile = 516;
// The deepest products that are summed in one run. The result of 16-bit factors is rounded far more than their sum is.
constexpr int64_t longest_plain_depth = 1 << 13, longest_plain_half_depth = 1 << 17;

struct MatmulProblem {
  std::int64_t batch = 1;  // the product of the leading extents
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t depth = 1;
  bool rows_are_fixed = true;  // otherwise they change from run to run
  bool columns_are_fixed = true;
  bool depth_is_fixed = true;
  bool packed = false;  // `b` comes from tg::pack
  DType left = f32;
  DType right = f32;
  bool left_is_turned = false;  // its columns are contiguous, and not its rows
  bool is_bounded = true;
};

// A depth that varies is always cut at the same places, so a kernel for a long one gives a short one's bits too.
int64_t varying_depth_block(const MatmulProblem& problem) {
  const int64_t block = is_half(problem.left) ? longest_plain_half_depth : terms_in_block;
  return is_float(problem.left) && (!problem.is_bounded || problem.depth > block) ? block : 0;
}

MatmulSchedule cut(const MatmulProblem& problem, int64_t width, bool fetches_ahead) {
  const int64_t varying_columns =
      std::clamp<int64_t>(std::bit_ceil<uint64_t>(problem.columns), usual_columns / 4, width);
  // One row uses each packed weight once, so it takes a whole panel at a time, in the order in which that lies.
  const bool streams = problem.rows == 1 && problem.packed;
  const int64_t deepest = fetches_ahead ? shallow_step : streams ? longest_plain_depth : deepest_step;
  const Steps varying_steps{fetches_ahead && problem.depth >= 4 * shallow_step ? shallow_step : varying_depth};
  MatmulSchedule schedule{
      .columns = problem.columns_are_fixed ? Steps::exactly(problem.columns, width) : Steps{varying_columns},
      .depth = problem.depth_is_fixed ? depth_steps(problem.depth, problem.right, deepest) : varying_steps,
      .packed = problem.packed,
      .fetches_ahead = fetches_ahead};
  // Any of the steps divides a block, so every schedule adds in the same order.
  const int64_t long_step = fetches_ahead ? shallow_step : 2 * shallow_step;
  schedule.block =
      problem.depth_is_fixed ? depth_block(problem.depth, long_step, problem.left) : varying_depth_block(problem);
  if (schedule.block != 0 && problem.depth > schedule.block) schedule.depth = {long_step};
  return schedule;
}

// Rows that hang over cost nothing, so a few heights serve every problem.
std::vector<MatmulSchedule> matmul_schedules(const MatmulProblem& problem) {
  if (problem.rows == 1) {
    // Narrower tiles are for machines with more cores than the result has panels.
    std::vector<MatmulSchedule> schedules = {cut(problem, usual_columns, false)};
    for (const int64_t width : {usual_columns / 2, usual_columns / 4})
      if (problem.columns_are_fixed && problem.columns > usual_columns) schedules.push_back(cut(problem, width, false));
    return schedules;
  }
  const bool is_large = !problem.packed && problem.depth * std::max(problem.columns, problem.rows) >= large_operand;
  Shape heights = problem.rows_are_fixed ? Shape{204, 102, 48, 24, 12} : Shape{204, 48, 12};
  if (is_large && problem.rows > heights[0]) heights.insert(heights.begin(), tallest_tile);
  std::vector<MatmulSchedule> schedules;
  for (int64_t width = is_large ? 4 * usual_columns : usual_columns; width >= usual_columns; width /= 2) {
    if (width > usual_columns && width / 2 >= problem.columns) continue;
    MatmulSchedule schedule = cut(problem, width, is_large);
    for (const int64_t height : heights) {
      if (height >= problem.rows && height != heights[0]) continue;
      schedule.rows = is_large && problem.rows_are_fixed ? round_up(even_share(problem.rows, height), 6) : height;
      for (const bool rows_fastest : {false, true}) {
        schedule.rows_fastest = rows_fastest;
        if (!rows_fastest || (problem.rows > height && problem.columns > schedule.columns.size))
          schedules.push_back(schedule);
      }
    }
  }
  return schedules;
}

Work work_of(const MatmulProblem& problem, const MatmulSchedule& schedule, const Target& target) {
  const int64_t row_tiles = ceil_div(problem.rows, schedule.rows);
  const int64_t column_tiles = ceil_div(problem.columns, schedule.columns.size);
  const int64_t height = std::min(schedule.rows, problem.rows);
  const double repacking =
      problem.packed ? 0 : repacking_cycles * double(row_tiles * problem.depth) * vectors_in(problem.columns, target);
  const double turning = problem.left_is_turned
                             ? turning_cycles * double(column_tiles * problem.depth) * vectors_in(problem.rows, target)
                             : 0;
  const int64_t steps = ceil_div(problem.depth, products_at_once(problem.left, target));
  const double product = product_cycles(double(problem.rows), problem.columns, steps, height, target);
  const bool is_narrow = column_tiles > 1 && schedule.columns.size < usual_columns;
  const double in_short_runs =
      is_narrow ? short_run_cycles * double(problem.batch * problem.depth * problem.columns * bytes_of(problem.right))
                : 0;
  return {.cycles = double(problem.batch) * (product + repacking + turning) + in_short_runs,
          .unstreamed = in_short_runs,
          .batches = double(problem.batch),
          .row_tiles = double(row_tiles),
          .column_tiles = double(column_tiles),
          .rows_fastest = schedule.rows_fastest,
          .fullness = double(problem.rows * problem.columns) /
                      double(row_tiles * height * column_tiles * std::min(schedule.columns.size, problem.columns))};
}

// The weights are loaded first, so that a GPU can fetch them while the rows are still being made: by the kernel before,
// or by the earlier stages.
void multiply_columns(const MatmulSchedule& schedule, const View& a, const View& b, At at, const Invocation& call) {
  const int64_t width = schedule.columns.size, depth = schedule.depth.size;
  const Tile stored = load(b.permute({1, 0}), {at.back(), 0}, {width, depth});
  call.earlier_stages();
  const Tile weights = cast(stored, f32);
  for (int64_t row = 0; row < schedule.rows; ++row, at.end()[-2] += 1) {
    const Tile sums = sum(weights * cast(load(a, {at.end()[-2], 0}, {1, depth}), f32), 1);
    call.finish(at, trimmed(reshape(sums, {1, width}), width, static_cast<int>(at.size())));
  }
}

}  // namespace

int64_t depth_block(int64_t depth, int64_t step, DType factors) {
  if (!is_float(factors) || depth <= (is_half(factors) ? longest_plain_half_depth : longest_plain_depth)) return 0;
  return round_up(terms_in_block, step);
}

std::string MatmulSchedule::text() const {
  if (streams) return fmt::format("matmul, {} x {} sums of whole columns", rows, columns.size);
  return fmt::format("matmul, tiles of {} x {}, {} deep, {} fastest", rows, columns.size, depth.size,
                     rows_fastest ? "rows" : "columns");
}

Candidates<MatmulSchedule> Matmul::candidates(const Problem& problem, const Target& target) {
  const Shape extents = extents_of(problem.result);
  const RowAxis &rows = problem.result.end()[-2], &columns = problem.result.back();
  const OperandForm &a = problem.operands[0], &b = problem.operands[1];
  const MatmulProblem own{.batch = element_count(std::span(extents).first(extents.size() - 2)),
                          .rows = rows.extent,
                          .columns = columns.extent,
                          .depth = problem.depth().extent,
                          .rows_are_fixed = rows.fixed,
                          .columns_are_fixed = columns.fixed,
                          .depth_is_fixed = problem.depth_is_fixed,
                          .packed = b.is_packed,
                          .left = a.dtype,
                          .right = b.dtype,
                          .left_is_turned = a.strides.back() > 1,
                          .is_bounded = problem.is_bounded};
  Candidates<MatmulSchedule> all;
  for (const MatmulSchedule& schedule : matmul_schedules(own))
    all.emplace_back(schedule, work_of(own, schedule, target));
  return all;
}

void Matmul::trace(const MatmulSchedule& schedule, const Invocation& call) {
  const View &a = call.operands[0], &b = call.operands[1];
  const Epilogue& finish = call.finish;
  const int batch = a.rank() - 2;
  const int64_t height = schedule.rows;
  At grid;
  for (int axis = 0; axis < batch; ++axis) grid.push_back(a.extent(axis));
  grid.push_back(tiles_over(a.extent(-2), height * schedule.together));
  grid.push_back(tiles_over(b.extent(-1), schedule.columns.size));
  if (schedule.rows_fastest) std::swap(grid[batch], grid[batch + 1]);
  if (schedule.together > 1) grid.emplace_back(schedule.together);

  const auto multiply = [&](At at) {
    const Tile row = at[batch] *= height, column = at[batch + 1] = first_column(schedule.columns, at[batch + 1]);
    View left = a, right = b;
    for (int axis = 0; axis < batch; ++axis) {
      left = left[at[axis]];
      if (b.rank() > 2) right = right[at[axis]];
    }
    if (schedule.streams) return multiply_columns(schedule, left, right, at, call);
    with_width(schedule.columns, column, b.extent(-1), [&](int64_t width) {
      const int64_t padded = schedule.packed ? padded_width(width, b.dtype()) : width;
      Shape tile(batch, 1);
      tile.insert(tile.end(), {height, width});
      if (height > 1) finish.expect(at, tile);
      Tile sum = zeros({height, padded}, accumulator_for(a.dtype()));
      const auto add = [&](const Tile& k, int64_t depth) {
        if (schedule.fetches_ahead) {
          // After the last step comes the next task.
          const Tile is_last = k + depth >= a.extent(-1), next = select(is_last, 0, k + depth);
          const Tile down = select(is_last, Tile(schedule.rows_fastest ? height : 0), 0);
          const Tile across = select(is_last, Tile(schedule.rows_fastest ? 0 : width), 0);
          prefetch(right, {next, column + across}, {schedule.depth.size, width});
          prefetch(left, {row + down, next}, {height, schedule.depth.size});
        }
        sum = multiply_add(load(left, {row, k}, {height, depth}), load(right, {k, column}, {depth, padded}), sum);
      };
      const int64_t step = schedule.depth.size;
      if (schedule.block == 0) for_each_step(schedule.depth, a.extent(-1), add);
      else accumulate(sum, a.extent(-1), step, schedule.block, [&](const Tile& k) { add(k, step); });
      finish_in_pieces(finish, at, sum, width, schedule.pieces);
    });
  };
  call.loops(grid, [&](At at) {
    if (schedule.rows_fastest) std::swap(at[batch], at[batch + 1]);
    if (schedule.together > 1) {
      // A tile past the last row loads zeros and stores nothing. Skipping it would part it from its neighbour, with
      // which a GPU shares the loads of `b`.
      at[batch] = at[batch] * schedule.together + at.back();
      at.pop_back();
    }
    multiply(at);
  });
}

}  // namespace tegula::kernels
