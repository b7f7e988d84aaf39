#include "templates/matmul.hpp"

#include <algorithm>

#include "base/dtype.hpp"
#include "base/shape.hpp"

namespace tegula::templates {
namespace {

// Less work than this takes about as long as waking another thread.
constexpr int64_t multiply_adds_to_share = 400'000;
constexpr int64_t varying_depth = 32;

}  // namespace

std::string MatmulSchedule::text() const {
  return fmt::format("matmul, tiles of {} x {}, {} deep, {} fastest", rows, columns.size, depth.size,
                     rows_fastest ? "rows" : "columns");
}

// Rows that hang over cost nothing, so a few heights serve every problem.
MatmulSchedule schedule_matmul(const MatmulProblem& problem, const Target& target, int threads) {
  const auto [batch, rows, columns, depth, columns_are_fixed, depth_is_fixed, packed] = problem;
  MatmulSchedule schedule{.columns = columns_are_fixed ? Steps::exactly(columns, usual_columns)
                                                       : Steps{columns <= usual_columns / 4   ? usual_columns / 4
                                                               : columns <= usual_columns / 2 ? usual_columns / 2
                                                                                              : usual_columns},
                          .depth = depth_is_fixed ? depth_steps(depth) : Steps{varying_depth},
                          .packed = packed};
  if (rows == 1) return schedule;

  // Weights that stay in cache suit short tiles, whose sums stay in the first level. Others are fetched once a tile.
  const bool weights_stay = packed && depth * columns * 4 <= target.capacity(Space::cluster) / 2 && rows > 4 * columns;
  const bool is_small = double(batch) * double(rows) * double(columns) * double(depth) < multiply_adds_to_share;
  const Shape heights = weights_stay ? Shape{48, 12} : Shape{204, 102, 48, 12};
  schedule.rows =
      balanced_size(heights, rows, batch * ceil_div(columns, schedule.columns.size), is_small ? 1 : threads);
  schedule.rows_fastest = rows > schedule.rows && columns > rows;
  return schedule;
}

void matmul(const View& a, const View& b, const MatmulSchedule& schedule, const Epilogue& finish) {
  const int batch = a.rank() - 2;
  const int64_t height = schedule.rows;
  std::vector<Tile> grid;
  for (int axis = 0; axis < batch; ++axis) grid.push_back(a.extent(axis));
  grid.push_back((a.extent(-2) + (height - 1)) / height);
  grid.push_back((b.extent(-1) + (schedule.columns.size - 1)) / schedule.columns.size);
  if (schedule.rows_fastest) std::swap(grid[batch], grid[batch + 1]);

  for (std::vector<Tile> at : tasks(grid)) {
    if (schedule.rows_fastest) std::swap(at[batch], at[batch + 1]);
    const Tile row = at[batch] *= height, column = at[batch + 1] = first_column(schedule.columns, at[batch + 1]);
    View left = a, right = b;
    for (int axis = 0; axis < batch; ++axis) {
      left = left[at[axis]];
      if (b.rank() > 2) right = right[at[axis]];
    }
    with_width(schedule.columns, column, b.extent(-1), [&](int64_t width) {
      const int64_t padded = schedule.packed ? padded_width(width, b.dtype()) : width;
      Tile sum = zeros({height, padded}, accumulator_for(a.dtype()));
      for_each_step(schedule.depth, a.extent(-1), [&](const Tile& k, int64_t depth) {
        sum = mma(load(left, {row, k}, {height, depth}), load(right, {k, column}, {depth, padded}), sum);
      });
      finish(at, trimmed(sum, width, a.rank()));
    });
  }
}

}  // namespace tegula::templates
