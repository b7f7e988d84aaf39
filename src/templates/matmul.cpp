#include "templates/matmul.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/shape.hpp"

namespace tegula::templates {

using std::int64_t;

namespace {

// The most that one step takes along K, where K is known.
constexpr int64_t deepest_step = 256;

}  // namespace

std::string MatmulSchedule::text() const {
  return fmt::format("matmul, tiles of {} x {}, {} deep, {} fastest", rows, columns, depth,
                     rows_fastest ? "rows" : "columns");
}

MatmulSchedule schedule_matmul(const MatmulProblem& problem, const Target& target, int /*threads*/) {
  MatmulSchedule schedule;
  schedule.rows = problem.rows == 1 ? 1 : problem.rows <= 24 ? 24 : 132;
  schedule.columns = std::clamp<int64_t>(round_up(problem.columns, target.lanes), 1, std::max(target.mma_columns, 8));
  schedule.depth = problem.packed ? deepest_step : problem.depth <= 32 ? 32 : 64;
  return schedule;
}

void matmul(const View& a, const View& b, const MatmulSchedule& schedule, const Epilogue& finish) {
  const int batch = a.rank() - 2;
  std::vector<Tile> grid;
  for (int axis = 0; axis < batch; ++axis) grid.push_back(a.extent(axis));
  grid.push_back((a.extent(-2) + (schedule.rows - 1)) / schedule.rows);
  grid.push_back((b.extent(-1) + (schedule.columns - 1)) / schedule.columns);
  for (std::vector<Tile> at : tasks(grid)) {
    View left = a, right = b;
    for (int axis = 0; axis < batch; ++axis) {
      left = left[at[axis]];
      if (b.rank() > 2) right = right[at[axis]];
    }
    const Tile row = at[batch] *= schedule.rows, column = at[batch + 1] *= schedule.columns;
    Tile sum = zeros({schedule.rows, schedule.columns}, accumulator_for(a.dtype()));
    for (const Tile& k : range(0, a.extent(-1), schedule.depth))
      sum = mma(load(left, {row, k}, {schedule.rows, schedule.depth}),
                load(right, {k, column}, {schedule.depth, schedule.columns}), sum);
    Shape shape(batch, 1);
    shape.insert(shape.end(), {schedule.rows, schedule.columns});
    finish(at, reshape(sum, shape));
  }
}

}  // namespace tegula::templates
