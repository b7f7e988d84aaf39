#pragma once

// The row-wise template: element-wise ops, and reductions over one set of axes, in a space of any rank. A "row" is all
// that one reduction covers. With no reduced axes it is a plain element-wise kernel or a copy.

#include <compare>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kernels/loops.hpp"
#include "kernels/reduce/reduction.hpp"

namespace tegula::kernels {

struct RowAxis {
  std::int64_t extent = 1;
  bool fixed = true;  // otherwise it changes from run to run, and falls into one of a few size classes
  bool reduced = false;
  bool crossed = false;  // some operand is contiguous along it, and not along the last axis
};

// It depends on the space alone, so that the order of a sum never varies with the thread count. Nor does that order
// depend on the size class of an extent that varies.
struct RowSchedule {
  Shape tile;
  std::vector<bool> reduced;
  bool whole = true;    // a tile holds whole rows
  bool ragged = false;  // a tile may hang over the end of a row
  // Tiles of a large operand that lies crosswise are many short runs, which a processor does not fetch ahead by itself.
  bool fetches_ahead = false;
  // If not 0, a sum adds up the tiles along this much of a row, and only then the elements of their total.
  std::int64_t block = 0;

  auto operator<=>(const RowSchedule&) const = default;
  std::string text() const;
  Shape numbers() const { return tile; }
};

struct RowTraits {
  bool is_bounded = true;   // otherwise the extents that are not fixed are only typical
  bool multiplies = false;  // one of the reductions is a product
};

RowSchedule schedule_rows(const std::vector<RowAxis>& axes, RowTraits traits, const Target& target);
RowSchedule rows_in_tiles(const std::vector<RowAxis>& axes, Shape tile);
// At least the extent, and one of a few values if that varies.
std::int64_t size_class(const RowAxis& axis);
// The best width up to `limit` for tiles that cover a fixed extent: one that divides it, if a good one does.
std::int64_t tile_width(std::int64_t extent, std::int64_t limit);

// The rows of one task.
class Rows {
 public:
  Rows(const View& space, const RowSchedule& schedule, At start);

  // Where the task's first tile lies.
  const At& start() const { return start_; }
  // And the next task's.
  At next_start() const;
  // Visits each tile of the rows. Unless they fit in one, it does so inside traced loops.
  void sweep(const std::function<void(const At&)>& visit) const;
  // Reduces the tiles that `make` gives, whatever they hold past the rows' ends. The reduced axes keep an extent of 1.
  Tile reduce(Reduction reduction, DType type, const std::function<Tile(const At&)>& make) const;

 private:
  void sweep_from(std::size_t axis, const At& at, const std::function<void(const At&)>& visit) const;
  Tile reduce_tile(Reduction reduction, const Tile& tile) const;
  Tile sum_in_blocks(const std::function<Tile(const At&)>& tile_at, DType type) const;
  Shape row_shape() const;

  View space_;
  const RowSchedule& schedule_;
  At start_;
};

// Traces `body` for each tile of rows. `space` gives only its extents, of which any may be 0.
void for_rows(const View& space, const RowSchedule& schedule, const Loops& loops,
              const std::function<void(const Rows&)>& body);

}  // namespace tegula::kernels
