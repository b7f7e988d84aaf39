#include "kernels/matmul/tiling.hpp"

#include <algorithm>

#include "base/dtype.hpp"
#include "base/shape.hpp"

namespace tegula::kernels {

Steps Steps::exactly(int64_t extent, int64_t limit) {
  if (extent <= limit) return {std::max<int64_t>(extent, 1)};
  return {limit, extent % limit};
}

Steps depth_steps(int64_t depth, DType weights, int64_t deepest) {
  // Each step then starts on a word of packed rows, and fills AMX's tiles.
  const int64_t group = rows_in_word(weights), unit = group > 1 ? 16 * group : 1;
  const int64_t count = std::max<int64_t>(ceil_div(depth, deepest * group), 1);
  const int64_t size = round_up(ceil_div(depth, count), unit);
  return depth % group != 0 ? Steps{size, depth % size} : Steps::exactly(depth, size);
}

int64_t products_at_once(DType type, const Target& target) {
  return target.has_matrix_unit(type) ? rows_in_word(type) : is_byte(type) ? 2 : 1;
}

Tile multiply_add(const Tile& a, const Tile& weights, const Tile& sum) {
  // Even a cast that changes nothing would keep a GPU from fetching the weights ahead.
  const auto wide = [](const Tile& factor) { return factor.dtype() == f32 ? factor : cast(factor, f32); };
  return is_float(a.dtype()) && a.dtype() != weights.dtype() ? mma(wide(a), wide(weights), sum) : mma(a, weights, sum);
}

int64_t even_share(int64_t extent, int64_t limit) {
  return extent < 1 ? 1 : ceil_div(extent, ceil_div(extent, std::max<int64_t>(limit, 1)));
}

// Where weights are packed in panels, a narrower tile is the only one, unless it is a half or a quarter as wide.
Tile first_column(const Steps& columns, const Tile& index) {
  const bool has_panels = target().kind != DeviceKind::sim && target().kind != DeviceKind::gpu;
  const bool is_alone =
      columns.size < usual_columns && columns.size != usual_columns / 2 && columns.size != usual_columns / 4;
  return index * (has_panels && is_alone ? usual_columns : columns.size);
}

void with_width(const Steps& columns, const Tile& column, const Tile& extent,
                const std::function<void(int64_t)>& body) {
  if (columns.last == 0) return body(columns.size);
  when(column + columns.size <= extent, [&] { body(columns.size); }).otherwise([&] { body(columns.last); });
}

int64_t padded_width(int64_t width, DType type) {
  const int64_t narrowing = size_of(type) == 8 ? 2 : 1;
  const int64_t panel = ceil_div(target().mma_columns, narrowing), vector = ceil_div(target().lanes, narrowing);
  return round_up(width, width > panel ? panel : vector);
}

void for_each_step(const Steps& steps, const Tile& depth, const std::function<void(const Tile&, int64_t)>& body) {
  const Tile end = steps.last > 0 ? depth / steps.size * steps.size : depth;
  for (const Tile& offset : range(0, end, steps.size)) body(offset, steps.size);
  if (steps.last > 0) body(end, steps.last);
}

Tile trimmed(const Tile& sum, int64_t width, int rank) {
  Shape shape = sum.shape();
  shape.back() = width;
  const Tile kept = slice(sum, Shape(shape.size()), shape);
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return reshape(kept, shape);
}

void finish_in_pieces(const Epilogue& finish, const At& at, const Tile& sum, int64_t width, const Pieces& pieces) {
  const auto rank = static_cast<int>(at.size());
  if (pieces == Pieces()) return finish(at, trimmed(sum, width, rank));
  const int64_t rows = sum.shape()[0];
  const int64_t down = pieces.rows != 0 ? pieces.rows : rows, across = pieces.columns != 0 ? pieces.columns : width;
  for (int64_t row = 0; row < rows; row += down)
    for (int64_t column = 0; column < width; column += across) {
      Shape start(sum.rank()), shape = sum.shape();
      std::tie(start[0], start.back()) = std::pair(row, column);
      std::tie(shape[0], shape.back()) = std::pair(down, std::min(across, width - column));
      At place = at;
      place.end()[-sum.rank()] += row;
      place.back() += column;
      finish(place, trimmed(slice(sum, start, shape), shape.back(), rank));
    }
}

}  // namespace tegula::kernels
