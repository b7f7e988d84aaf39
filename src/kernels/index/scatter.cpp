#include "kernels/index/scatter.hpp"

#include "tegula/reports.hpp"

namespace tegula::kernels {
namespace {

constexpr std::int64_t index_run = 128;
constexpr std::int64_t widest_run = 256, varying_run = 64;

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
  for (const At& task : tasks(At{data.extent(0), data.extent(1), tiles_over(data.extent(3), width)})) {
    const View own_indices = indices[task[0]], own_updates = updates[task[0]][task[1]], result = data[task[0]][task[1]];
    const auto rows = [&](const Tile& first, const Shape& shape) {
      const Tile given = cast(load(own_indices, {first}, shape), i64);
      return select(given < 0, given + extent, given);
    };
    if (width == 1 && !combines) {
      for (const Tile& first : range(0, count, index_run))
        scatter(result, {select(valid(own_indices, {first}, {index_run}), rows(first, {index_run}), -1), 0},
                load(own_updates.permute({1, 0}), {0, first}, {index_run}));
      continue;
    }
    const Shape run = width == 1 ? Shape() : Shape{width};
    for (const Tile& index : range(count)) {
      const At at = {rows(index, {}), task[2] * width};
      const Tile update = load(own_updates, {index, at[1]}, run);
      store(result, at, combines ? combine(reduction, load(result, at, run), update) : update);
    }
  }
}

}  // namespace tegula::kernels
