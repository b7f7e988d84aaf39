#include "kernels/pool/pool.hpp"

#include "base/dtype.hpp"
#include "base/shape.hpp"
#include "kernels/reduce/rows.hpp"
#include "kernels/summation.hpp"

namespace tegula::kernels {
namespace {

constexpr int64_t tile_columns = 8;
constexpr int64_t tile_channels = 64;
// With one channel, a processor's vectors lie along the rows.
constexpr int64_t plane_columns = 128, plane_elements = 1024;
// Past either, the taps become loops.
constexpr int64_t unrolled_taps = 32;
constexpr int64_t patch_limit = 16384;

}  // namespace

Candidates<Shape> Pool::candidates(const Problem& problem, const Target& target) const {
  const auto side = [](const RowAxis& axis, int64_t limit) {
    return axis.fixed ? tile_width(axis.extent, limit) : limit;
  };
  Shape tile = {1, 1, side(problem.result[2], tile_columns), side(problem.result[3], tile_channels)};
  if (tile[3] == 1 && target.kind == DeviceKind::cpu) {
    const bool has_one_row = problem.result[1].fixed && problem.result[1].extent == 1;
    tile[2] = side(problem.result[2], has_one_row ? plane_elements : plane_columns);
    tile[1] = side(problem.result[1], plane_elements / tile[2]);
  }
  return only_tile(problem, tile, element_count(window.window), target);
}

int64_t largest_pool_patch(const Target& target, DType type) {
  return target.kind == DeviceKind::sim ? target.capacity(Space::core) / 4 / bytes_of(type) : patch_limit;
}

void Pool::trace(const Shape& tile, const Invocation& call) const {
  const View &x = call.operands[0], &result = call.result;
  const auto [height, width] = window.window;
  const auto [down, across] = window.dilation;
  const Shape step = {1, tile[1] > 1 ? window.stride[0] : 1, window.stride[1], 1};
  const Shape halo = {1, (tile[1] - 1) * step[1] + (height - 1) * down + 1,
                      (tile[2] - 1) * step[2] + (width - 1) * across + 1, tile[3]};
  const DType partial = partial_type(x.dtype());
  At grid;
  for (int axis = 0; axis < result.rank(); ++axis) grid.push_back(tiles_over(result.extent(axis), tile[axis]));
  call.loops(grid, [&](At at) {
    for (size_t axis = 0; axis < at.size(); ++axis) at[axis] *= tile[axis];
    const Tile top = at[1] * window.stride[0] - call.pad[0];
    const Tile left = at[2] * window.stride[1] - call.pad[1];
    const Tile outside = identity_of(reduction, x.dtype());
    Tile total = broadcast(identity_of(reduction, partial), tile);
    const bool finds_taps = reduction == Reduction::argmax;
    Tile winners = full(tile, -1, i32);
    const auto add_tap = [&](const Tile& row, const Tile& column) {
      const View taps = x.slice({at[0], top + row * down, left + column * across, at[3]}, tile, step);
      const Tile values = cast(load(taps, {0, 0, 0, 0}, tile, outside), partial);
      if (finds_taps) {
        // NOLINTNEXTLINE(misc-redundant-expression): only NaN differs from itself
        const Tile wins = (values > total) | (values != values) | ((winners < 0) & valid(taps, {0, 0, 0, 0}, tile));
        winners = select(wins, cast(row * width + column, i32), winners);
      }
      total = combine(reduction, total, values);
    };
    if (height * width <= unrolled_taps && (finds_taps || target().kind == DeviceKind::gpu)) {
      // Its cache serves the taps that overlap faster than its threads could pass a patch around.
      for (int64_t tap = 0; tap < height * width; ++tap) add_tap(tap / width, tap % width);
    } else if (height * width <= unrolled_taps && element_count(halo) <= largest_pool_patch(target(), x.dtype())) {
      const Tile patch = load(x, {at[0], top, left, at[3]}, halo, outside);
      // Down the columns first, and then along the rows, which neighbouring windows share.
      const auto reduced = [&](const Tile& from, size_t axis, int64_t taps, int64_t apart, int64_t count) {
        Shape first(tile.size()), shape = from.shape(), steps(tile.size(), 1);
        std::tie(shape[axis], steps[axis]) = std::pair(count, step[axis]);
        Tile all = cast(slice(from, first, shape, steps), partial);
        while ((first[axis] += apart) < taps * apart)
          all = combine(reduction, all, cast(slice(from, first, shape, steps), partial));
        return all;
      };
      if (tile[3] == 1) {
        total = reduced(reduced(patch, 1, height, down, tile[1]), 2, width, across, tile[2]);
      } else {
        for (int64_t tap = 0; tap < height * width; ++tap) {
          const Tile part = cast(slice(patch, {0, tap / width * down, tap % width * across, 0}, tile, step), partial);
          total = tap == 0 ? part : combine(reduction, total, part);
        }
      }
    } else {
      // Only a sum rounds, so a maximum counts as no terms.
      const int64_t terms_each = reduction == Reduction::sum ? 1 : 0;
      sum_over_window(total, window.window, terms_each, add_tap);
    }
    call.finish(at, finds_taps ? winners : total);
  });
}

}  // namespace tegula::kernels
