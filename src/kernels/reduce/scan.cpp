#include "kernels/reduce/scan.hpp"

#include <algorithm>

#include "kernels/reduce/rows.hpp"
#include "kernels/summation.hpp"

namespace tegula::kernels {
namespace {

constexpr std::int64_t step_length = 64;
constexpr std::int64_t tile_columns = 32;

}  // namespace

Candidates<Shape> Scan::candidates(const Problem& problem, const Target& target) {
  const RowAxis &length = problem.result[1], &inner = problem.result[2];
  // A sum that is shorter than a step rounds alike in a tile of its own length, which leaves room for more columns.
  const int64_t step = length.fixed ? std::clamp<int64_t>(length.extent, 1, step_length) : step_length;
  const int64_t columns = tile_columns * (step_length / step);
  const Shape tile = {1, step, inner.fixed ? tile_width(inner.extent, columns) : tile_columns};
  return only_tile(problem, tile, target.lanes, target);
}

void Scan::trace(const Shape& tile, const Invocation& call) {
  const Input& x = call.inputs[0];
  const DType partial = partial_type(x.dtype());
  const Shape row = {1, 1, tile[2]};
  for (const auto& [outer, block] : tasks({x.extent(0), (x.extent(2) + (tile[2] - 1)) / tile[2]})) {
    CompensatedSum carry(zeros(row, partial));
    for (const Tile& step : range(0, x.extent(1), tile[1])) {
      const std::vector<Tile> at = {outer, step, block * tile[2]};
      const Tile sums = prefix_sum(cast(x.load(at, tile), partial), 1);
      call.finish(at, carry.with(sums));
      carry.add(slice(sums, {0, tile[1] - 1, 0}, row));
    }
  }
}

Shape CumulativeProduct::tile(const Problem& /*problem*/) { return {1, 1, 2 * tile_columns}; }

void CumulativeProduct::trace(const Shape& tile, const Invocation& call) {
  const Input& x = call.inputs[0];
  for (const auto& [outer, block] : tasks({x.extent(0), tiles_over(x.extent(2), tile[2])})) {
    Tile product = full(tile, 1, x.dtype());
    for (const Tile& row : range(x.extent(1))) {
      product *= x.load({outer, row, block * tile[2]}, tile);
      call.finish({outer, row, block * tile[2]}, product);
    }
  }
}

}  // namespace tegula::kernels
