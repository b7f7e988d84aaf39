// Schedules for a GPU: `on_gpu` of each family. Tiles are the largest that still give each multiprocessor one.

#include <algorithm>
#include <bit>

#include "base/dtype.hpp"
#include "base/shape.hpp"
#include "kernels/families.hpp"

namespace tegula::kernels {
namespace {

// Tiles that run at the same time then share rows as well as columns in the second-level cache.
constexpr int64_t row_tiles_together = 8;
// What a tile costs beyond its area, for fetching its operands: as if each side were this much longer.
constexpr int64_t margin = 48;

int64_t covering(int64_t extent, int64_t least, int64_t most) {
  return std::clamp(static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min(extent, most))), least, most);
}

struct Sides {
  int64_t rows, columns, depth;
};

// `row_tiles` says how many tiles of some height there are.
Sides best_sides(int64_t rows, int64_t columns, int64_t depth, DType type, const Target& target,
                 const std::function<int64_t(int64_t)>& row_tiles) {
  const bool has_unit = target.has_matrix_unit(type);
  const int64_t step = has_unit ? covering(depth, 32 / bytes_of(type), 128 / bytes_of(type)) : covering(depth, 1, 16);
  Sides best{};
  double least = 0;
  for (const auto& [height, width] : {std::pair(64, 64), {64, 128}, {128, 128}, {128, 192}, {128, 256}}) {
    if (width > 128 && (!has_unit || depth < 8 * step)) break;
    const Sides sides{covering(rows, has_unit ? 16 : 1, height), covering(columns, has_unit ? 8 : 1, width), step};
    const int64_t waves = ceil_div(row_tiles(sides.rows) * ceil_div(columns, sides.columns), target.clusters);
    const double cost = double(waves) * double((sides.rows + margin) * (sides.columns + margin));
    if (best.rows == 0 || cost < least) std::tie(best, least) = std::pair(sides, cost);
  }
  return best;
}

ConvolutionSchedule gpu_convolution(const Axes& result, const Convolution& convolution, DType type,
                                    const Target& target) {
  const int64_t height = result[1].extent, width = result[2].extent;
  if (convolution.depthwise())
    return {.height = covering(height, 1, 4),
            .width = covering(width, 1, 8),
            .channels = {covering(convolution.outputs, 1, 32)}};
  // The width that covers the image with the fewest tiles of this many pixels.
  const auto tiles = [&](int64_t pixels, int64_t across) {
    return ceil_div(height, pixels / across) * ceil_div(width, across);
  };
  const auto width_for = [&](int64_t pixels) {
    int64_t best = pixels;
    for (int64_t across = pixels; across >= 1; across /= 2)
      if (tiles(pixels, across) < tiles(pixels, best)) best = across;
    return best;
  };
  const int64_t inputs = convolution.inputs / convolution.groups, outputs = convolution.outputs / convolution.groups;
  const int64_t depth =
      convolution.lists_taps() ? std::min<int64_t>(inputs * convolution.window[0] * convolution.window[1], 32) : inputs;
  const Sides sides = best_sides(height * width, outputs, depth, type, target, [&](int64_t pixels) {
    return result[0].extent * convolution.groups * tiles(pixels, width_for(pixels));
  });
  return {.height = sides.rows / width_for(sides.rows),
          .width = width_for(sides.rows),
          .channels = convolution.groups == 1 ? Steps{sides.columns} : Steps::exactly(outputs, sides.columns),
          .slab = Steps{sides.depth}};
}

// The fewest rows that tensor cores multiply.
constexpr int64_t fewest_unit_rows = 16;

bool attends_on_tensor_cores(const Problem& problem, const Target& target) {
  return is_half(problem.operands[0].dtype) && target.has_matrix_unit(problem.operands[0].dtype);
}

// All but the rows. The block of keys decides how sums round, so it depends on no extent that may vary.
AttentionSchedule gpu_attention(const Problem& problem, const Target& target) {
  const bool has_unit = attends_on_tensor_cores(problem, target);
  const int64_t depth = problem.depth().extent, width = problem.operands[2].shape.back();
  return {.keys = !has_unit                       ? 32
                  : std::max(depth, width) <= 128 ? longest_key_block
                                                  : 64,
          .depth = round_up(depth, has_unit ? 16 : 1),
          .width = round_up(width, has_unit ? 8 : 1)};
}

}  // namespace

MatmulSchedule Matmul::on_gpu(const Problem& problem, const Target& target) {
  const Axes& result = problem.result;
  const RowAxis depth = problem.depth();
  const DType type = problem.operands[0].dtype;
  const int64_t rows = result[result.size() - 2].extent;
  int64_t batch = 1;
  for (const RowAxis& axis : std::span(result).first(result.size() - 2)) batch *= axis.extent;
  const Sides sides = best_sides(rows, result.back().extent, depth.extent, type, target,
                                 [&](int64_t height) { return batch * ceil_div(rows, height); });
  const bool is_large = std::min(rows / sides.rows, result.back().extent / sides.columns) >= 2 * row_tiles_together;
  return {.rows = sides.rows,
          .columns = {sides.columns},
          .depth = {sides.depth},
          .together = is_large ? row_tiles_together : 1,
          .block = depth_block(depth.extent, sides.depth, type)};
}

ConvolutionSchedule Convolution::on_gpu(const Problem& problem, const Target& target) const {
  return gpu_convolution(problem.result, *this, problem.operands[0].dtype, target);
}

// A low block spreads each row over more threads, which changes the order of its sum. So only a fixed number of queries
// gets one.
AttentionSchedule FlashAttention::on_gpu(const Problem& problem, const Target& target) {
  const bool has_unit = attends_on_tensor_cores(problem, target);
  const RowAxis& queries = problem.result[3];
  const int64_t rows = element_count(std::span(problem.operands[0].shape).first(4));
  const int64_t most = !has_unit ? 32 : rows / 128 >= target.clusters ? 128 : 64;
  AttentionSchedule schedule = gpu_attention(problem, target);
  schedule.queries = queries.fixed ? covering(queries.extent, has_unit ? fewest_unit_rows : 1, most) : most;
  return schedule;
}

// The time goes in reading the keys and the values, so the heads that share them share a task.
AttentionSchedule AttentionParts::on_gpu(const Problem& problem, const Target& target) {
  const RowAxis& group = problem.result[3];
  AttentionSchedule schedule = gpu_attention(problem, target);
  if (group.fixed) schedule.heads = covering(group.extent, 1, fewest_unit_rows);
  if (attends_on_tensor_cores(problem, target)) schedule.queries = fewest_unit_rows / schedule.heads;
  return schedule;
}

}  // namespace tegula::kernels
