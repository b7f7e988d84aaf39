#include "kernels/index/scatter.hpp"

#include "tegula/reports.hpp"

namespace tegula::kernels {
namespace {

constexpr std::int64_t index_run = 128;
constexpr std::int64_t widest_run = 256, varying_run = 64;
// A GPU's task waits for the memory in each update, but each further task reads all the indices once more.
constexpr std::int64_t updates_in_share = 16, most_shares = 128;

}  // namespace

// A task takes this many of the inner elements. 1 means that there are no more.
Shape Scatter::tile(const Problem& problem) {
  const RowAxis& inner = problem.result[3];
  return {1, 1, 1, inner.fixed ? tile_width(inner.extent, widest_run) : varying_run};
}

void Scatter::trace(const Shape& tile, const Invocation& call) const {
  const View &data = call.operands[0], &indices = call.operands[1], &updates = call.operands[2];
  const Tile extent = data.extent(2), count = indices.extent(1);
  const std::int64_t width = tile[3];
  for (const auto& [batch, first] : tiles(indices, {1, index_run})) {
    const Tile given = cast(load(indices, {batch, first}, {index_run}), i64);
    check((given >= -extent) & (given < extent), "an index is out of range");
  }
  // One task makes all the updates of its elements, so that they come in order.
  const bool is_elementwise = width == 1 && !combines,
             shares_rows = target().kind == DeviceKind::gpu && !is_elementwise;
  const Tile shares = shares_rows ? minimum(tiles_over(count, updates_in_share), most_shares) : Tile(std::int64_t{1});
  for (const At& task : tasks(At{data.extent(0), data.extent(1), tiles_over(data.extent(3), width), shares})) {
    const View own_indices = indices[task[0]], own_updates = updates[task[0]][task[1]], result = data[task[0]][task[1]];
    const auto rows = [&](const Tile& first, const Shape& shape) {
      const Tile given = cast(load(own_indices, {first}, shape), i64);
      return select(given < 0, given + extent, given);
    };
    if (is_elementwise) {
      for (const Tile& first : range(0, count, index_run))
        scatter(result, {select(valid(own_indices, {first}, {index_run}), rows(first, {index_run}), -1), 0},
                load(own_updates.permute({1, 0}), {0, first}, {index_run}));
      continue;
    }
    const Shape run = width == 1 ? Shape() : Shape{width};
    const auto make = [&](const Tile& index) {
      const At at = {rows(index, {}), task[2] * width};
      const Tile update = load(own_updates, {index, at[1]}, run);
      store(result, at, combines ? combine(reduction, load(result, at, run), update) : update);
    };
    if (!shares_rows) {
      for (const Tile& index : range(count)) make(index);
      continue;
    }
    // A task's own rows are those that leave its remainder.
    for (const Tile& first : range(0, count, index_run)) {
      Tile waits = cast(valid(own_indices, {first}, {index_run}) & (rows(first, {index_run}) % shares == task[3]), i32);
      for ([[maybe_unused]] const Tile& turn : range(cast(sum(waits, 0), i64))) {
        const Tile next = argmax(waits, 0);
        make(first + next);
        waits = select(iota({index_run}, 0) == next, 0, waits);
      }
    }
  }
}

}  // namespace tegula::kernels
