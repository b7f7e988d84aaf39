#include "kernels/index/scatter.hpp"

#include "tegula/reports.hpp"

namespace tegula::kernels {
namespace {

constexpr std::int64_t index_run = 128;
constexpr std::int64_t widest_run = 256, varying_width = 64;
// A GPU's task waits for the memory in each update, but each further task reads all the indices once more.
constexpr std::int64_t updates_in_share = 2, shares_for_many = 128, most_index_reads = 1 << 23;
constexpr std::int64_t index_run_on_gpu = 512, elements_on_gpu = 512;
// In the schedule, for the axis that the indices go along. Otherwise they are checked in a phase before the others.
constexpr std::int64_t each_task_checks = 2;
// Likewise, and there is just one, as in a step of decoding. A GPU then has no updates to share out.
constexpr std::int64_t has_one_index = 3;

}  // namespace

// A task takes this many of the inner elements. 1 means that there are no more.
Shape Scatter::tile(const Problem& problem) {
  const RowAxis& inner = problem.result[3];
  return {1, 1, 1, inner.fixed ? tile_width(inner.extent, widest_run) : varying_width};
}

// Updates of short rows are made for several of the outer elements at once.
Shape Scatter::on_gpu(const Problem& problem, const Target& /*target*/) {
  Shape own = tile(problem);
  if (problem.result[1].fixed)
    own[1] = tile_width(problem.result[1].extent, std::max<std::int64_t>(elements_on_gpu / own[3], 1));
  // To check a few indices in every task takes less time than a kernel of its own.
  const OperandForm& indices = problem.operands[1];
  if (problem.is_bounded && indices.shape[0] == 1 && indices.shape[1] <= 2 * index_run_on_gpu)
    own[2] = indices.shape[1] == 1 ? has_one_index : each_task_checks;
  return own;
}

void Scatter::trace(const Shape& tile, const Invocation& call) const {
  const View& data = call.operands[0];
  const Input &indices = call.inputs[1], &updates = call.inputs[2];
  const Tile extent = data.extent(2), count = indices.extent(1);
  const std::int64_t width = tile[3];
  const auto check_run = [&](const Tile& batch, const Tile& first, std::int64_t length) {
    const Tile given = cast(indices.load({batch, first}, {length}), i64);
    check((given >= -extent) & (given < extent), "an index is out of range");
  };
  if (tile[2] < each_task_checks)
    for (const auto& [batch, first] : tiles(indices.extents(), {1, index_run})) check_run(batch, first, index_run);
  // One task makes all the updates of its elements, so that they come in order.
  const bool is_elementwise = width == 1 && !combines,
             has_runs_on_gpu = target().kind == DeviceKind::gpu && !is_elementwise;
  const bool shares_rows = has_runs_on_gpu && tile[2] != has_one_index;
  const Tile most_shares = maximum(most_index_reads / maximum(count, 1), shares_for_many);
  const Tile shares = shares_rows ? minimum(tiles_over(count, updates_in_share), most_shares) : Tile(std::int64_t{1});
  const std::int64_t outer = has_runs_on_gpu ? tile[1] : 1;
  const At grid = {data.extent(0), tiles_over(data.extent(1), outer), tiles_over(data.extent(3), width), shares};
  call.loops(grid, [&](const At& task) {
    if (tile[2] == each_task_checks)
      for (const Tile& first : range(0, count, index_run_on_gpu)) check_run(task[0], first, index_run_on_gpu);
    if (tile[2] == has_one_index) check_run(task[0], int64_t{0}, 1);
    const Input own_indices = indices[task[0]], own_updates = updates[task[0]][task[1]];
    const View result = data[task[0]][task[1]];
    const auto rows = [&](const Tile& first, const Shape& shape) {
      const Tile given = cast(own_indices.load({first}, shape), i64);
      return select(given < 0, given + extent, given);
    };
    if (is_elementwise) {
      for (const Tile& first : range(0, count, index_run))
        scatter(result, {select(valid(own_indices.extents(), {first}, {index_run}), rows(first, {index_run}), -1), 0},
                own_updates.permute({1, 0}).load({0, first}, {index_run}));
      return;
    }
    const Shape run = outer > 1 ? Shape{outer, 1, width} : width == 1 ? Shape() : Shape{width};
    const auto make = [&](const Tile& index) {
      const At at = {task[1] * outer, rows(index, {}), task[2] * width};
      const Tile update = updates[task[0]].load({at[0], index, at[2]}, run);
      store(data[task[0]], at, combines ? combine(reduction, load(data[task[0]], at, run), update) : update);
    };
    if (!shares_rows) {
      for (const Tile& index : range(count)) make(index);
      return;
    }
    // A task's own rows are those that leave its remainder.
    for (const Tile& first : range(0, count, index_run_on_gpu)) {
      const Tile is_own = cast(rows(first, {index_run_on_gpu}), u32) % cast(shares, u32) == cast(task[3], u32);
      Tile waits = cast(valid(own_indices.extents(), {first}, {index_run_on_gpu}) & is_own, i32);
      for ([[maybe_unused]] const Tile& turn : range(cast(sum(waits, 0), i64))) {
        const Tile next = argmax(waits, 0);
        make(first + next);
        waits = select(iota({index_run_on_gpu}, 0) == next, 0, waits);
      }
    }
  });
}

}  // namespace tegula::kernels
