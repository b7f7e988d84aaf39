#include "kernels/index/scatter.hpp"

#include "kernels/loops.hpp"
#include "tegula/reports.hpp"

namespace tegula::kernels {
namespace {

constexpr std::int64_t copied_run = 1024;
constexpr std::int64_t index_run = 128;

// Copies in tiles that are `width` wide, and as high as makes them worth a task.
void copy_rows(const View& from, const View& to, std::int64_t width) {
  const Shape tile = {1, std::max<std::int64_t>(copied_run / width, 1), width};
  for (const At& at : tiles(to, tile)) store(to, at, load(from, at, tile));
}

void check_indices(const View& indices, const Tile& extent) {
  for (const auto& [first] : tiles(indices, {index_run})) {
    const Tile given = cast(load(indices, {first}, {index_run}), i64);
    check((given >= -extent) & (given < extent), "an index is out of range");
  }
}

}  // namespace

Kernel scatter_kernel(std::optional<Reduction> reduction, std::int64_t width) {
  const auto body = [=](In data, In indices, In updates, InOut result) {
    const Tile extent = data.extent(1), count = indices.extent(0);
    const auto rows = [&](const Tile& first, const Shape& shape) {
      const Tile given = cast(load(indices, {first}, shape), i64);
      return select(given < 0, given + extent, given);
    };
    check_indices(indices, extent);
    if (width == 1) {
      // Runs along n are contiguous, and a tile's last axis should be.
      copy_rows(data.permute({0, 2, 1}), result.permute({0, 2, 1}), copied_run);
    } else {
      copy_rows(data, result, width);
    }
    // One task makes all the updates of its elements, so that they come in order.
    for (const auto& [outer, block] : tasks({data.extent(0), tiles_over(data.extent(2), width)})) {
      if (width == 1 && !reduction) {
        for (const Tile& first : range(0, count, index_run))
          scatter(result, {outer, select(valid(indices, {first}, {index_run}), rows(first, {index_run}), -1), 0},
                  load(updates.permute({0, 2, 1}), {outer, 0, first}, {index_run}));
      } else {
        const Shape run = width == 1 ? Shape() : Shape{width};
        for (const Tile& index : range(count)) {
          const At at = {outer, rows(index, {}), block * width};
          const Tile update = load(updates, {outer, index, at[2]}, run);
          store(result, at, reduction ? combine(*reduction, load(result, at, run), update) : update);
        }
      }
    }
  };
  return {"scatter", body, {.vectorise = false}};
}

}  // namespace tegula::kernels
