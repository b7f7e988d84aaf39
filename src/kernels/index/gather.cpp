#include "kernels/index/gather.hpp"

#include "kernels/reduce/rows.hpp"
#include "tegula/reports.hpp"

namespace tegula::kernels {
namespace {

constexpr std::int64_t fixed_run = 1024;
constexpr std::int64_t varying_run = 128;

}  // namespace

Candidates<Shape> Gather::candidates(const Problem& problem, const Target& target) {
  const RowAxis& last = problem.result.back();
  Shape tile(problem.result.size(), 1);
  tile.back() = last.fixed ? tile_width(last.extent, fixed_run) : varying_run;
  return only_tile(problem, tile, 1, target);
}

// A short run would not be worth a block of threads, so a task takes it from several tables.
Shape Gather::on_gpu(const Problem& problem, const Target& target) {
  Shape tile = candidates(problem, target)[0].first;
  if (problem.operands[0].shape.size() == 3 && problem.result[0].fixed)
    tile[0] = static_cast<int64_t>(
        std::bit_floor<uint64_t>(std::clamp<int64_t>(problem.result[0].extent, 1, 2 * fixed_run / tile.back())));
  return tile;
}

void Gather::trace(const Shape& tile, const Invocation& call) {
  const Input &data = call.inputs[0], &indices = call.inputs[1];
  const bool takes_rows = data.rank() == 3;
  const Shape run = tile[0] > 1 ? Shape{tile[0], 1, tile.back()} : Shape{tile.back()};
  for (const std::vector<Tile>& at : tiles(call.result, tile)) {
    const std::vector<Tile> place(at.begin() + 1, at.begin() + 1 + indices.rank());
    const Tile given = cast(indices.load(place, takes_rows ? Shape() : Shape(tile.begin() + 1, tile.end())), i64);
    const Tile extent = data.extent(1);
    check((given >= -extent) & (given < extent), "an index is out of range");
    const Tile index = select(given < 0, given + extent, given);
    if (takes_rows) call.finish(at, reshape(data.load({at[0], index, at.back()}, run), tile));
    else call.finish(at, data.gather({at[0] + iota(tile, 0), index}));
  }
}

}  // namespace tegula::kernels
