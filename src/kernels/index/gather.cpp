#include "kernels/index/gather.hpp"

#include "kernels/reduce/rows.hpp"
#include "tegula/reports.hpp"

namespace tegula::kernels {
namespace {

constexpr std::int64_t fixed_run = 1024;
constexpr std::int64_t varying_run = 128;

}  // namespace

Shape schedule_gather(const Shape& result, bool last_is_fixed) {
  Shape tile(result.size(), 1);
  tile.back() = last_is_fixed ? tile_width(result.back(), fixed_run) : varying_run;
  return tile;
}

void take(const View& data, const View& indices, const View& result, const Shape& tile, const Epilogue& finish) {
  const bool takes_rows = data.rank() == 3;
  for (const std::vector<Tile>& at : tiles(result, tile)) {
    const std::vector<Tile> place(at.begin() + 1, at.begin() + 1 + indices.rank());
    const Tile given = cast(load(indices, place, takes_rows ? Shape() : Shape(tile.begin() + 1, tile.end())), i64);
    const Tile extent = data.extent(1);
    check((given >= -extent) & (given < extent), "an index is out of range");
    const Tile index = select(given < 0, given + extent, given);
    if (takes_rows) finish(at, reshape(load(data, {at[0], index, at.back()}, {tile.back()}), tile));
    else finish(at, gather(data, {at[0] + iota(tile, 0), index}));
  }
}

}  // namespace tegula::kernels
