#include "kernels/reduce/rows.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "base/dtype.hpp"
#include "base/shape.hpp"
#include "kernels/summation.hpp"

namespace tegula::kernels {
namespace {

// In elements. A tile and the few values made from it stay in the L1 cache; a row may use the L2 to save a pass.
constexpr int64_t tile_budget = 2048;
constexpr int64_t row_budget = 8192;
// Several cache lines, and several vectors on any machine.
constexpr int64_t run_length = 64;
constexpr int64_t vector_length = 16;
constexpr int64_t few_rows = 8;
// A processor sums a long row in this many vectors, each of which takes every fourth vector of the row.
constexpr int64_t vectors_in_sum = 4;
constexpr double large_space = 1 << 18;

int64_t power_of_two_below(int64_t value) { return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(value))); }

int64_t width_along(const RowAxis& axis, int64_t limit, bool is_last) {
  limit = std::max<int64_t>(limit, 1);
  if (axis.fixed) return tile_width(axis.extent, limit);
  // Waste along a row is paid for in every tile, so rows get finer classes.
  int64_t width = is_last ? vector_length : 1;
  while (width < axis.extent && width < limit) width *= axis.reduced ? 2 : 8;
  width = std::min(width, power_of_two_below(limit));
  return axis.reduced && width > 2 * run_length && axis.extent <= width / 4 * 3 ? width / 4 * 3 : width;
}

// How a reduced axis that varies is cut into tiles. Its size class must not change how a sum rounds.
//
// Zeros after the end of a sum change nothing. So along a single axis, a tile of any class gives the same bits as one
// of the longest, and that serves where there is no bound. A product, or a sum over several axes, groups its terms by
// the tile's shape, so it gets the same tile in every class.
struct VaryingCut {
  bool has_classes, is_bounded;

  int64_t width(RowAxis axis, int64_t limit, bool is_last) const {
    if (!has_classes) axis.extent = is_last ? 2 * run_length : few_rows;
    else if (!is_bounded) axis.extent = row_budget;
    return width_along(axis, limit, is_last);
  }
};

// Along a last axis that is not reduced, beside axes that also need their share of the tile. If those are short, as the
// three colours of an image are, the run takes the rest.
int64_t run_beside(const std::vector<RowAxis>& axes) {
  int64_t others = 1;
  for (const RowAxis& axis : axes)
    if (axis.reduced || axis.crossed)
      others = std::min(others * (axis.fixed ? std::max<int64_t>(axis.extent, 1) : tile_budget), tile_budget);
  return std::max(run_length, power_of_two_below(tile_budget / others));
}

// The language has no product, so this multiplies the halves until one element is left.
Tile product_along(const Tile& tile, int axis) {
  const int64_t extent = tile.shape()[axis];
  if (extent == 1) return tile;
  const auto part = [&](int64_t start, int64_t count) {
    Shape at(tile.rank());
    Shape shape = tile.shape();
    at[axis] = start;
    shape[axis] = count;
    return slice(tile, at, shape);
  };
  const int64_t half = extent / 2;
  const Tile even = product_along(part(0, half) * part(half, half), axis);
  return extent % 2 == 0 ? even : even * part(extent - 1, 1);
}

// A GPU needs many more tasks than a processor. Each should have enough elements to keep its threads' loads in flight.
struct GpuRows {
  GpuRows(const std::vector<RowAxis>& axes, const Target& target) : processors(target.clusters) {
    for (const RowAxis& axis : axes) {
      (axis.reduced ? length : count) *= axis.extent;
      are_fixed &= axis.fixed;
      is_crossed |= axis.crossed;
    }
  }

  // For sums down the columns. Short ones go in wide tiles. Few long ones go in narrow tiles, down to a sector of the
  // cache, or as far as it takes to hold them whole.
  int64_t columns_in_tile() const {
    constexpr int64_t widest = 1024, in_sector = 8, narrowest = 4;
    int64_t width = run_length;
    if (!are_fixed || length == 1) return width;
    // The results are then stored in runs along the other axis, which needs its share of the tile.
    if (is_crossed) return length <= run_length ? width / 2 : width;
    while (width < widest && 2 * width * length <= row_budget / 2 && count / width >= 4 * processors) width *= 2;
    while (width > in_sector && count / width < processors / 2 && width * length > 2 * run_length) width /= 2;
    while (width > narrowest && width * length > row_budget && count / width < processors) width /= 2;
    return width;
  }

  // Many rows that take several tiles anyway go in short ones. Small blocks then hide each other's waits.
  int64_t budget() const {
    return are_fixed && length > row_budget && count >= 8 * processors ? tile_budget : row_budget;
  }

  int64_t processors, length = 1, count = 1;  // of the rows
  bool are_fixed = true, is_crossed = false;
};

}  // namespace

int64_t tile_width(int64_t extent, int64_t limit) {
  if (extent <= limit) return std::max<int64_t>(extent, 1);
  const int64_t step = limit >= 2 * vector_length ? vector_length : 1;
  for (int64_t width = limit / step * step; 2 * width >= limit; width -= step)
    if (extent % width == 0) return width;
  return power_of_two_below(limit);
}

int64_t size_class(const RowAxis& axis) {
  return width_along({axis.extent, axis.fixed, true}, std::numeric_limits<int64_t>::max(), true);
}

std::string RowSchedule::text() const {
  const bool reduces = std::ranges::count(reduced, true) > 0;
  return fmt::format("{}, tiles of {}{}", reduces ? "row-wise" : "element-wise", shape_text(tile),
                     whole ? "" : ", a pass over the rows for each reduction");
}

RowSchedule schedule_rows(const std::vector<RowAxis>& axes, RowTraits traits, const Target& target) {
  const VaryingCut cut{!traits.multiplies && std::ranges::count(axes, true, &RowAxis::reduced) == 1, traits.is_bounded};
  const auto is_varying_row = [](const RowAxis& axis) { return axis.reduced && !axis.fixed; };
  Shape tile(axes.size(), 1);
  std::vector<bool> settled(axes.size());
  // Gives axes what is left of a budget, from the last one outwards.
  const auto share = [&](int64_t budget, const auto& wanted) {
    for (size_t axis = axes.size(); axis-- > 0;) {
      if (settled[axis] || !wanted(axes[axis])) continue;
      const int64_t limit = budget / element_count(tile);
      const bool is_last = axis + 1 == axes.size();
      tile[axis] =
          is_varying_row(axes[axis]) ? cut.width(axes[axis], limit, is_last) : width_along(axes[axis], limit, is_last);
      settled[axis] = true;
    }
  };
  const bool is_contested = std::ranges::any_of(axes, [](auto& axis) { return axis.reduced || axis.crossed; });
  const std::optional<GpuRows> gpu =
      target.kind == DeviceKind::gpu ? std::optional(GpuRows(axes, target)) : std::nullopt;
  if (is_contested)
    share(gpu ? gpu->columns_in_tile() : run_beside(axes),
          [&](const RowAxis& axis) { return &axis == &axes.back() && !axis.reduced; });
  // The class of the last axis must not decide where the rows are cut.
  const bool last_varies = !axes.back().reduced && !axes.back().fixed;
  share(last_varies                  ? row_budget / run_length * tile.back()
        : gpu && axes.back().reduced ? gpu->budget()
                                     : row_budget,
        [](const RowAxis& axis) { return axis.reduced; });
  // The longest tile would be a waste on a short row. Adding up short tiles in a loop gives the same bits.
  const bool sums_in_blocks = cut.has_classes && !cut.is_bounded && is_varying_row(axes.back());
  if (sums_in_blocks) tile.back() = vectors_in_sum * target.lanes;
  share(gpu && gpu->length > 1 ? row_budget / 2 : tile_budget, [](const RowAxis& axis) { return axis.crossed; });
  // A short crossed axis, as a filter's taps are, makes runs worth fetching only together with the next one.
  const bool has_short_runs =
      std::ranges::any_of(axes, [](auto& axis) { return axis.crossed && axis.extent < vector_length; });
  double elements = 1;
  for (const RowAxis& axis : axes) elements *= static_cast<double>(axis.extent);
  // A processor is through so few elements sooner than it could share them among its cores.
  const bool is_brief = !gpu && elements <= row_budget;
  share(has_short_runs && (gpu || tile.back() <= run_length) ? 2 * row_budget
        : is_brief                                           ? row_budget
                                                             : tile_budget,
        [](const RowAxis& /*axis*/) { return true; });
  RowSchedule schedule = rows_in_tiles(axes, std::move(tile));
  schedule.whole &= traits.is_bounded || std::ranges::none_of(axes, is_varying_row);
  schedule.block = sums_in_blocks ? row_budget : 0;
  schedule.fetches_ahead = !gpu && schedule.whole && elements >= large_space && schedule.tile.back() <= run_length &&
                           std::ranges::any_of(axes, &RowAxis::crossed);
  return schedule;
}

RowSchedule rows_in_tiles(const std::vector<RowAxis>& axes, Shape tile) {
  RowSchedule schedule{.tile = std::move(tile), .reduced = {}};
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    schedule.reduced.push_back(axes[axis].reduced);
    if (!axes[axis].reduced) continue;
    schedule.whole &= axes[axis].extent <= schedule.tile[axis];
    schedule.ragged |= axes[axis].extent == 0 || axes[axis].extent % schedule.tile[axis] != 0;
  }
  return schedule;
}

Rows::Rows(const View& space, const RowSchedule& schedule, At start)
    : space_(space), schedule_(schedule), start_(std::move(start)) {}

At Rows::next_start() const {
  At next = start_;
  Tile moves = true;
  for (int axis = space_.rank(); axis-- > 0;) {
    if (schedule_.reduced[axis]) continue;
    const Tile moved = start_[axis] + select(moves, Tile(schedule_.tile[axis]), 0);
    moves = moved >= space_.extent(axis);
    next[axis] = select(moves, 0, moved);
  }
  return next;
}

void Rows::sweep(const std::function<void(const At&)>& visit) const { sweep_from(0, {}, visit); }

void Rows::sweep_from(size_t axis, const At& at, const std::function<void(const At&)>& visit) const {
  if (axis == start_.size()) return visit(at);
  const auto descend = [&](const Tile& offset) {
    At longer = at;
    longer.push_back(offset);
    sweep_from(axis + 1, longer, visit);
  };
  if (schedule_.whole || !schedule_.reduced[axis]) return descend(start_[axis]);
  for (const Tile& offset : range(0, space_.extent(static_cast<int>(axis)), schedule_.tile[axis])) descend(offset);
}

Shape Rows::row_shape() const {
  Shape shape = schedule_.tile;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (schedule_.reduced[axis]) shape[axis] = 1;
  return shape;
}

// Outer axes go first, since they need no sums across a vector's lanes.
Tile Rows::reduce_tile(Reduction reduction, const Tile& tile) const {
  std::vector<Tile> stages = {tile};
  for (int axis = 0; axis < tile.rank(); ++axis) {
    if (!schedule_.reduced[axis]) continue;
    const Tile last = stages.back();
    if (reduction == Reduction::sum) stages.push_back(sum(last, axis, keep));
    else if (reduction == Reduction::product) stages.push_back(product_along(last, axis));
    else if (reduction == Reduction::min) stages.push_back(min(last, axis, keep));
    else stages.push_back(max(last, axis, keep));
  }
  return stages.back();
}

Tile Rows::sum_in_blocks(const std::function<Tile(const At&)>& tile_at, DType type) const {
  const Tile length = space_.extent(-1);
  CompensatedSum blocks(zeros(row_shape(), type));
  for (const Tile& first : range(0, length, schedule_.block)) {
    Tile tiles = zeros(schedule_.tile, type);
    for (const Tile& offset : range(first, minimum(first + schedule_.block, length), schedule_.tile.back())) {
      At at = start_;
      at.back() = offset;
      tiles += tile_at(at);
    }
    blocks.add(reduce_tile(Reduction::sum, tiles));
  }
  return blocks.total();
}

Tile Rows::reduce(Reduction reduction, DType type, const std::function<Tile(const At&)>& make) const {
  const DType partial = partial_type(type);
  const Tile identity = identity_of(reduction, partial);
  const bool finds_index = reduction == Reduction::argmax;
  const auto axis = static_cast<int>(std::ranges::find(schedule_.reduced, true) - schedule_.reduced.begin());
  const auto tile_at = [&](const At& at) {
    const Tile tile = cast(broadcast(make(at), schedule_.tile), partial);
    return schedule_.ragged ? select(valid(space_, at, schedule_.tile), tile, identity) : tile;
  };
  if (reduction == Reduction::sum && schedule_.block != 0) return cast(sum_in_blocks(tile_at, partial), type);
  Tile total = broadcast(identity, row_shape());
  if (reduction == Reduction::sum && !schedule_.whole) {
    CompensatedSum parts(total);
    sweep([&](const At& at) { parts.add(reduce_tile(reduction, tile_at(at))); });
    return cast(parts.total(), type);
  }
  Tile index = zeros(row_shape(), i64);
  sweep([&](const At& at) {
    const Tile tile = tile_at(at), part = reduce_tile(reduction, tile);
    if (finds_index) {
      // NOLINTNEXTLINE(misc-redundant-expression): only NaN differs from itself
      const Tile wins = (part > total) | ((part != part) & (total == total));
      index = select(wins, argmax(tile, axis, keep) + at[axis], index);
    }
    total = schedule_.whole ? part : combine(reduction, total, part);
  });
  return finds_index ? index : cast(total, type);
}

void for_rows(const View& space, const RowSchedule& schedule, const Loops& loops,
              const std::function<void(const Rows&)>& body) {
  std::vector<Tile> grid;
  for (int axis = 0; axis < space.rank(); ++axis)
    if (!schedule.reduced[axis]) grid.push_back(tiles_over(space.extent(axis), schedule.tile[axis]));
  if (grid.empty()) grid.emplace_back(int64_t{1});
  loops(grid, [&](const At& task) {
    At start;
    auto next = task.begin();
    for (int axis = 0; axis < space.rank(); ++axis)
      start.push_back(schedule.reduced[axis] ? Tile(int64_t{0}) : *next++ * schedule.tile[axis]);
    body(Rows(space, schedule, start));
  });
}

}  // namespace tegula::kernels
