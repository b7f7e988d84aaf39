#pragma once

// What matmul and convolution share: how the columns and the depth of a product are cut into tiles.

#include <compare>
#include <functional>

#include "kernels/epilogue.hpp"

namespace tegula::kernels {

// Steps of one size along an axis, and then perhaps a shorter one, which spares the last tile its padding.
struct Steps {
  std::int64_t size = 1;
  std::int64_t last = 0;

  // For an extent that never changes.
  static Steps exactly(std::int64_t extent, std::int64_t limit);
  auto operator<=>(const Steps&) const = default;
};

// A GPU finishes a large tile in pieces, so that what the epilogue loads finds room in registers beside the sums. 0
// leaves an axis whole.
struct Pieces {
  std::int64_t rows = 0, columns = 0;

  auto operator<=>(const Pieces&) const = default;
};

// The columns of a task's tile, and the depth of an mma, where the extent allows.
inline constexpr std::int64_t usual_columns = 64;
// A panel of weights this deep stays in the second-level cache beside the next one, which is being fetched.
inline constexpr std::int64_t deepest_step = 512;
Steps depth_steps(std::int64_t depth, DType weights = f32, std::int64_t deepest = deepest_step);
// In the time of one product of floats, how many of this type the device makes.
std::int64_t products_at_once(DType type, const Target& target);
// An mma of which one factor may be a narrower float than the other.
Tile multiply_add(const Tile& a, const Tile& weights, const Tile& sum);

// The size of the fewest equal parts of at most `limit` that cover the extent.
std::int64_t even_share(std::int64_t extent, std::int64_t limit);

// Where the tile of this index starts. The compiler can see that it is at the start of a panel of packed weights.
Tile first_column(const Steps& columns, const Tile& index);
// Traces `body` with the width of the tile that starts at `column`.
void with_width(const Steps& columns, const Tile& column, const Tile& extent,
                const std::function<void(std::int64_t)>& body);
// The width to multiply at, for `width` columns of packed weights: their padding makes whole vectors and panels free.
std::int64_t padded_width(std::int64_t width, DType type);
// Traces `body` with the offset and size of each step along the depth.
void for_each_step(const Steps& steps, const Tile& depth, const std::function<void(const Tile&, std::int64_t)>& body);
// The first `width` columns of `sum`, with leading axes of extent 1 up to `rank`.
Tile trimmed(const Tile& sum, std::int64_t width, int rank);
// Calls `finish` with each piece of the sums, whose first element lies at `at`.
void finish_in_pieces(const Epilogue& finish, const At& at, const Tile& sum, std::int64_t width, const Pieces& pieces);

}  // namespace tegula::kernels
