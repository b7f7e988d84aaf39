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
// A warpgroup's threads each have 64 sums of a small tile, and 128 of a large one, with 32 registers for addresses.
constexpr int64_t small_tile = int64_t{64} * 128, registers_for_large_tile = 160;
// The fewest rows that tensor cores multiply.
constexpr int64_t fewest_unit_rows = 16;
// With no more rows than these, tensor cores wait for the memory.
constexpr int64_t most_streaming_rows = 32;

int64_t covering(int64_t extent, int64_t least, int64_t most) {
  return std::clamp(static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min(extent, most))), least, most);
}

struct Sides {
  int64_t rows, columns, depth;
};

// Each sum has `terms`, in runs of `depth`. `row_tiles` says how many tiles of some height there are.
Sides best_sides(int64_t rows, int64_t columns, int64_t depth, int64_t terms, DType type, const Target& target,
                 const std::function<int64_t(int64_t)>& row_tiles) {
  const bool has_unit = target.has_matrix_unit(type);
  const int64_t step = has_unit ? covering(depth, 32 / bytes_of(type), 128 / bytes_of(type)) : covering(depth, 1, 32);
  // Few steps leave the time to the epilogue, where smaller tiles even out the work.
  const bool stays_small = has_unit && (terms <= 4 * step || target.vector_registers < registers_for_large_tile);
  Sides best{};
  double least = 0;
  for (const auto& [height, width] : {std::pair(64, 64), {64, 128}, {128, 128}, {128, 192}, {128, 256}}) {
    if (width > 128 && (!has_unit || terms < 8 * step)) break;
    const Sides sides{covering(rows, has_unit ? 16 : 1, height), covering(columns, has_unit ? 8 : 1, width), step};
    if (stays_small && sides.rows * sides.columns > small_tile) break;
    const int64_t waves = ceil_div(row_tiles(sides.rows) * ceil_div(columns, sides.columns), target.clusters);
    const double cost = double(waves) * double((sides.rows + margin) * (sides.columns + margin));
    if (best.rows == 0 || cost < least) std::tie(best, least) = std::pair(sides, cost);
  }
  return best;
}

// With few rows, the time goes in streaming `b`. Narrow tiles share that among all the multiprocessors, and deep steps
// keep enough bytes in flight. Memory is read in runs of 128 bytes, so only a `b` that is K-major can have the
// narrowest.
Sides streaming_sides(int64_t rows, int64_t columns, int64_t depth, const OperandForm& b, const Target& target) {
  constexpr int64_t run_bytes = 128, step_bytes = 16 << 10;
  const int64_t size = bytes_of(b.dtype), least = b.strides.back() == 1 ? run_bytes / size : 32;
  const int64_t width = covering(columns, 8, std::max<int64_t>(least, columns / 64 >= target.clusters ? 64 : 32));
  return {covering(rows, fewest_unit_rows, most_streaming_rows), width,
          covering(depth, 32 / size, std::min<int64_t>(step_bytes / size / width, 256))};
}

// An even count lets neighbours run in pairs. The last group must not hang far over the end.
int64_t tiles_together(int64_t row_tiles, int64_t column_tiles) {
  for (int64_t count = column_tiles > row_tiles_together ? row_tiles_together : 2; count > 1; count /= 2)
    if (32 * (round_up(row_tiles, count) - row_tiles) <= row_tiles) return count;
  return 1;
}

// A row of the tile gives 64 threads one run of channels each. A tall tile loads each input fewer times.
ConvolutionSchedule depthwise_by_rows(const Axes& result, DType type, const Target& target) {
  constexpr int64_t threads = 64, run_bytes = 16, tallest = 8, blocks_on_each = 8;
  const int64_t area = threads * std::min<int64_t>(run_bytes / bytes_of(type), 8), height = result[1].extent;
  const auto tiles = [&](int64_t channels) {
    return result[0].extent * ceil_div(result[2].extent, area / channels) * ceil_div(result[3].extent, channels);
  };
  const int64_t channels = std::ranges::min({128, 64, 32, 16}, {}, tiles);
  int64_t most = tallest;
  while (most > 1 && tiles(channels) * ceil_div(height, most) < blocks_on_each * target.clusters) most /= 2;
  return {
      .height = result[1].fixed ? even_share(height, most) : most, .width = area / channels, .channels = {channels}};
}

ConvolutionSchedule gpu_convolution(const Axes& result, const Convolution& convolution, DType type,
                                    const Target& target) {
  const int64_t height = result[1].extent, width = result[2].extent;
  if (convolution.goes_by_rows()) return depthwise_by_rows(result, type, target);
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
  const Sides sides = best_sides(
      height * width, outputs, depth, inputs * convolution.window[0] * convolution.window[1], type, target,
      [&](int64_t pixels) { return result[0].extent * convolution.groups * tiles(pixels, width_for(pixels)); });
  return {.height = sides.rows / width_for(sides.rows),
          .width = width_for(sides.rows),
          .channels = convolution.groups == 1 ? Steps{sides.columns} : Steps::exactly(outputs, sides.columns),
          .slab = Steps{sides.depth}};
}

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
  const int64_t columns = result.back().extent;
  const bool streams = batch == 1 && rows <= most_streaming_rows && target.has_matrix_unit(type);
  const Sides sides = streams ? streaming_sides(rows, columns, depth.extent, problem.operands[1], target)
                              : best_sides(rows, columns, depth.extent, depth.extent, type, target,
                                           [&](int64_t height) { return batch * ceil_div(rows, height); });
  // Rows that vary may be as few as half of these, so only many tiles of them make up for an idle one.
  const int64_t row_tiles = ceil_div(rows, sides.rows);
  const bool is_grouped = result.end()[-2].fixed || row_tiles >= 4 * row_tiles_together;
  return {.rows = sides.rows,
          .columns = {sides.columns},
          .depth = {sides.depth},
          .together = is_grouped ? tiles_together(row_tiles, ceil_div(columns, sides.columns)) : 1,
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
