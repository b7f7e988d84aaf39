#include "templates/matmul.hpp"

#include <algorithm>
#include <bit>

#include "base/dtype.hpp"
#include "base/shape.hpp"

namespace tegula::templates {
namespace {

constexpr int64_t varying_depth = 32;
// For each vector of a `b` that is not packed, and so is copied, or even transposed, for each tile.
constexpr double repacking_cycles = 3;

}  // namespace

std::string MatmulSchedule::text() const {
  return fmt::format("matmul, tiles of {} x {}, {} deep, {} fastest", rows, columns.size, depth.size,
                     rows_fastest ? "rows" : "columns");
}

// Rows that hang over cost nothing, so a few heights serve every problem.
std::vector<MatmulSchedule> matmul_schedules(const MatmulProblem& problem) {
  const int64_t columns = problem.columns;
  const int64_t varying_columns =
      std::clamp<int64_t>(std::bit_ceil<uint64_t>(columns), usual_columns / 4, usual_columns);
  MatmulSchedule schedule{
      .columns = problem.columns_are_fixed ? Steps::exactly(columns, usual_columns) : Steps{varying_columns},
      .depth = problem.depth_is_fixed ? depth_steps(problem.depth, problem.right) : Steps{varying_depth},
      .packed = problem.packed};
  if (problem.rows == 1) return {schedule};
  std::vector<MatmulSchedule> schedules;
  for (const int64_t height : problem.rows_are_fixed ? Shape{204, 102, 48, 24, 12} : Shape{204, 48, 12}) {
    if (height >= problem.rows && !schedules.empty()) continue;
    schedule.rows = height;
    for (const bool rows_fastest : {false, true}) {
      schedule.rows_fastest = rows_fastest;
      if (!rows_fastest || (problem.rows > height && columns > schedule.columns.size)) schedules.push_back(schedule);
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
  const int64_t steps = ceil_div(problem.depth, products_at_once(problem.left, target));
  const double product = product_cycles(double(problem.rows), problem.columns, steps, height, target);
  return {.cycles = double(problem.batch) * (product + repacking),
          .batches = double(problem.batch),
          .row_tiles = double(row_tiles),
          .column_tiles = double(column_tiles),
          .rows_fastest = schedule.rows_fastest,
          .fullness = double(problem.rows * problem.columns) /
                      double(row_tiles * height * column_tiles * std::min(schedule.columns.size, problem.columns))};
}

void matmul(const View& a, const View& b, const MatmulSchedule& schedule, const Loops& loops, const Epilogue& finish) {
  const int batch = a.rank() - 2;
  const int64_t height = schedule.rows;
  At grid;
  for (int axis = 0; axis < batch; ++axis) grid.push_back(a.extent(axis));
  grid.push_back(tiles_over(a.extent(-2), height * schedule.together));
  grid.push_back(tiles_over(b.extent(-1), schedule.columns.size));
  if (schedule.rows_fastest) std::swap(grid[batch], grid[batch + 1]);
  if (schedule.together > 1) grid.back() *= schedule.together;

  const auto multiply = [&](At at) {
    const Tile row = at[batch] *= height, column = at[batch + 1] = first_column(schedule.columns, at[batch + 1]);
    View left = a, right = b;
    for (int axis = 0; axis < batch; ++axis) {
      left = left[at[axis]];
      if (b.rank() > 2) right = right[at[axis]];
    }
    with_width(schedule.columns, column, b.extent(-1), [&](int64_t width) {
      const int64_t padded = schedule.packed ? padded_width(width, b.dtype()) : width;
      Shape tile(batch, 1);
      tile.insert(tile.end(), {height, width});
      if (height > 1) finish.expect(at, tile);
      Tile sum = zeros({height, padded}, accumulator_for(a.dtype()));
      for_each_step(schedule.depth, a.extent(-1), [&](const Tile& k, int64_t depth) {
        sum = multiply_add(load(left, {row, k}, {height, depth}), load(right, {k, column}, {depth, padded}), sum);
      });
      finish(at, trimmed(sum, width, a.rank()));
    });
  };
  loops(grid, [&](At at) {
    if (schedule.rows_fastest) std::swap(at[batch], at[batch + 1]);
    if (schedule.together == 1) return multiply(at);
    at[batch] = at[batch] * schedule.together + at.back() % schedule.together;
    at.back() /= schedule.together;
    when(at[batch] * height < a.extent(-2), [&] { multiply(at); });
  });
}

}  // namespace tegula::templates
