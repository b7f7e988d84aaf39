#include "kernels/matmul/quantised.hpp"

#include <algorithm>

#include "kernels/matmul/tiling.hpp"

namespace tegula::kernels {
namespace {

// A generous count for each element of a square tile: the sums, the operands, the steps between, and the epilogue.
constexpr int64_t bytes_per_element = 64;

}  // namespace

Candidates<Shape> BlockScaledMatmul::candidates(const Problem& problem, const Target& target) {
  const int64_t rows = problem.result[0].extent;
  // One row uses each weight once, so its few should stay in the first-level cache.
  const Shape tile = target.kind == DeviceKind::gpu ? Shape{rows > 16 ? 64 : 16, 64, 32}
                                                    : Shape{rows == 1 ? 1 : 204, usual_columns, rows == 1 ? 32 : 128};
  return only_tile(problem, tile, problem.depth().extent, target);
}

Shape BlockScaledMatmul::on_scratchpad(const Problem& /*problem*/, const Room& room) {
  const auto fits = [&](int64_t side) { return side * side * bytes_per_element <= room.bytes; };
  int64_t side = 64;
  while (side > 16 && !fits(side)) side /= 2;
  return {fits(side) ? side : 4, side, side};
}

void BlockScaledMatmul::trace(const Shape& tile, const Invocation& call) const {
  const View &a = call.operands[0], &words = call.operands[1], &scales = call.operands[2], &zeros = call.operands[3];
  const int64_t height = tile[0], width = tile[1], depth = tile[2];
  const int64_t in_word = 32 / bits, blocks = std::max<int64_t>(depth / block, 1);
  as_tasks({tiles_over(words.extent(1), width), tiles_over(a.extent(0), height)}, [&](const At& task) {
    const Tile row = task[1] * height, column = task[0] * width;
    Tile sum = tegula::zeros({height, width}, accumulator_for(a.dtype()));
    for (const Tile& k : range(0, a.extent(1), depth)) {
      std::vector<Tile> parts;
      for (int64_t index = 0; index < blocks; ++index) {
        const auto of_block = [&](const View& view) {
          return cast(load(view, {k / block + index, column}, {width}), f32);
        };
        const Tile zero = of_block(zeros), scale = of_block(scales);
        const int64_t count = depth / blocks / in_word;
        const Tile packed = load(words, {k / in_word + index * count, column}, {count, width});
        const Tile shifted = reshape(packed, {count, 1, width}) >> cast(iota({in_word, 1}, 0) * bits, u32);
        const Tile integers = cast(shifted & ((1 << bits) - 1), i32);
        parts.push_back(cast((cast(integers, f32) - zero) * scale, a.dtype()));
      }
      sum = mma(load(a, {row, k}, {height, depth}), reshape(concatenate(parts, 0), {depth, width}), sum);
    }
    call.finish({row, column}, sum);
  });
}

}  // namespace tegula::kernels
