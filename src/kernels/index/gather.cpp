#include "kernels/index/gather.hpp"

#include "kernels/reduce/rows.hpp"
#include "tegula/reports.hpp"

namespace tegula::kernels {
namespace {

constexpr std::int64_t fixed_run = 1024;
constexpr std::int64_t varying_run = 128;

Shape one_run(const Problem& problem) {
  const RowAxis& last = problem.result.back();
  Shape tile(problem.result.size(), 1);
  tile.back() = last.fixed ? tile_width(last.extent, fixed_run) : varying_run;
  return tile;
}

}  // namespace

Candidates<Shape> Gather::candidates(const Problem& problem, const Target& target) {
  Shape tile = one_run(problem);
  // A short row would not be worth a task.
  if (problem.operands[0].shape.size() == 3 && tile.size() > 2)
    tile.end()[-2] = std::max<int64_t>(fixed_run / tile.back(), 1);
  return only_tile(problem, tile, 1, target);
}

// A short run would not be worth a block of threads, so a task takes it from several tables.
Shape Gather::on_gpu(const Problem& problem, const Target& /*target*/) {
  Shape tile = one_run(problem);
  if (problem.operands[0].shape.size() == 3 && problem.result[0].fixed)
    tile[0] = static_cast<int64_t>(
        std::bit_floor<uint64_t>(std::clamp<int64_t>(problem.result[0].extent, 1, 2 * fixed_run / tile.back())));
  return tile;
}

void Gather::trace(const Shape& tile, const Invocation& call) {
  const Input &data = call.inputs[0], &indices = call.inputs[1];
  const bool takes_rows = data.rank() == 3;
  const Shape run = tile[0] > 1 ? Shape{tile[0], 1, tile.back()} : Shape{tile.back()};
  const int64_t rows = takes_rows && tile.size() > 2 ? tile.end()[-2] : 1;
  Shape each = tile;
  if (rows > 1) each.end()[-2] = 1;
  const auto look_up = [&](const At& at) {
    const At place(at.begin() + 1, at.begin() + 1 + indices.rank());
    const Tile given = cast(indices.load(place, takes_rows ? Shape() : Shape(tile.begin() + 1, tile.end())), i64);
    const Tile extent = data.extent(1);
    check((given >= -extent) & (given < extent), "an index is out of range");
    const Tile index = select(given < 0, given + extent, given);
    if (takes_rows) call.finish(at, reshape(data.load({at[0], index, at.back()}, run), each));
    else call.finish(at, data.gather({at[0] + iota(tile, 0), index}));
  };
  const auto look_up_rows = [&](const At& first) {
    for (const Tile& row : range(first.end()[-2], minimum(first.end()[-2] + rows, call.result.extent(-2)))) {
      At at = first;
      at.end()[-2] = row;
      look_up(at);
    }
  };
  for (const At& at : tiles(call.result, tile)) rows > 1 ? look_up_rows(at) : look_up(at);
}

}  // namespace tegula::kernels
