#include "kernels/matmul/quantised.hpp"

#include <algorithm>

#include "kernels/matmul/tiling.hpp"

namespace tegula::kernels {
namespace {

// A generous count for each element of a square tile: the sums, the operands, the steps between, and the epilogue.
constexpr int64_t bytes_per_element = 64;

}  // namespace

Shape schedule_block_scaled(int64_t rows, const Target& target, int64_t bytes) {
  if (target.kind == DeviceKind::gpu) return {rows > 16 ? 64 : 16, 64, 32};
  // One row uses each weight once, so its few should stay in the first-level cache.
  if (target.kind != DeviceKind::sim) return {rows == 1 ? 1 : 204, usual_columns, rows == 1 ? 32 : 128};
  int64_t side = 64;
  while (side > 16 && side * side * bytes_per_element > bytes) side /= 2;
  return {side * side * bytes_per_element > bytes ? 4 : side, side, side};
}

void block_scaled_matmul(const View& a, const View& words, const View& scales, const View& zeros,
                         const WeightFormat& form, const Shape& tile, const Epilogue& finish) {
  const int64_t height = tile[0], width = tile[1], depth = tile[2];
  const int64_t in_word = 32 / form.bits, blocks = std::max<int64_t>(depth / form.block, 1);
  as_tasks({tiles_over(words.extent(1), width), tiles_over(a.extent(0), height)}, [&](const At& task) {
    const Tile row = task[1] * height, column = task[0] * width;
    Tile sum = tegula::zeros({height, width}, accumulator_for(a.dtype()));
    for (const Tile& k : range(0, a.extent(1), depth)) {
      std::vector<Tile> parts;
      for (int64_t block = 0; block < blocks; ++block) {
        const auto of_block = [&](const View& view) {
          return cast(load(view, {k / form.block + block, column}, {width}), f32);
        };
        const Tile zero = of_block(zeros), scale = of_block(scales);
        const int64_t count = depth / blocks / in_word;
        const Tile packed = load(words, {k / in_word + block * count, column}, {count, width});
        const Tile shifted = reshape(packed, {count, 1, width}) >> cast(iota({in_word, 1}, 0) * form.bits, u32);
        const Tile integers = cast(shifted & ((1 << form.bits) - 1), i32);
        parts.push_back(cast((cast(integers, f32) - zero) * scale, a.dtype()));
      }
      sum = mma(load(a, {row, k}, {height, depth}), reshape(concatenate(parts, 0), {depth, width}), sum);
    }
    finish({row, column}, sum);
  });
}

}  // namespace tegula::kernels
