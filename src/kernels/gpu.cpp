// Schedules for a GPU: `on_gpu` of each family. Where there are several, the best comes first.

#include <algorithm>
#include <bit>

#include "base/dtype.hpp"
#include "base/shape.hpp"
#include "kernels/families.hpp"
#include "kernels/gpu_cost.hpp"

namespace tegula::kernels {
namespace {

// Tiles that run at the same time then share rows as well as columns in the second-level cache.
constexpr int64_t row_tiles_together = 8;
// The fewest rows that tensor cores multiply.
constexpr int64_t fewest_unit_rows = 16;
// With no more rows than these, tensor cores wait for the memory.
constexpr int64_t most_streaming_rows = 32;

// With few rows, the time goes in streaming `b`. Narrow tiles share that among all the multiprocessors, and deep steps
// keep enough bytes in flight. Memory is read in runs of 128 bytes, so only a `b` that is K-major can have the
// narrowest.
GpuTiling streaming_tiling(int64_t rows, int64_t columns, int64_t depth, const OperandForm& b, const Target& target) {
  constexpr int64_t run_bytes = 128, step_bytes = 16 << 10;
  const int64_t size = bytes_of(b.dtype), least = b.strides.back() == 1 ? run_bytes / size : 32;
  const int64_t width = covering(columns, 8, std::max<int64_t>(least, columns / 64 >= target.clusters ? 64 : 32));
  return {covering(rows, fewest_unit_rows, most_streaming_rows), width,
          covering(depth, 32 / size, std::min<int64_t>(step_bytes / size / width, 256))};
}

// One or two rows would leave the tensor cores all but idle. Small blocks that load a few whole columns straight into
// registers stream faster, and can begin while the kernels before still run.
std::optional<MatmulSchedule> by_whole_columns(const Problem& problem) {
  constexpr int64_t most_rows = 2, shallowest = 128, deepest = 1 << 14, widest = 32, weights_in_task = 4096;
  const int64_t rows = problem.result.end()[-2].extent, depth = problem.depth().extent;
  const OperandForm& b = problem.operands[1];
  if (rows > most_rows || !problem.is_bounded || !problem.depth_is_fixed || depth < shallowest || depth > deepest ||
      b.strides.end()[-2] != 1 || accumulator_for(b.dtype) != f32)
    return std::nullopt;
  return MatmulSchedule{.rows = std::max<int64_t>(rows, 1),
                        .columns = {covering(weights_in_task / depth, 1, widest)},
                        .depth = {depth},
                        .streams = true};
}

// An even count lets neighbours run in pairs. The last group must not hang far over the end, nor make any
// multiprocessor take a further task.
int64_t tiles_together(int64_t batch, int64_t row_tiles, int64_t column_tiles, bool is_tall, const Target& target) {
  // Neighbours along a row share `a`, which in a tall tile is the larger operand.
  const bool stays_in_cache = column_tiles <= row_tiles_together || batch * row_tiles * column_tiles <= target.clusters;
  if (is_tall && column_tiles % 2 == 0 && stays_in_cache) return 1;
  const auto rounds = [&](int64_t rows) { return ceil_div(batch * rows * column_tiles, target.clusters); };
  for (int64_t count = column_tiles > row_tiles_together ? row_tiles_together : 2; count > 1; count /= 2) {
    const int64_t padded = round_up(row_tiles, count);
    if (32 * (padded - row_tiles) <= row_tiles && 32 * (rounds(padded) - rounds(row_tiles)) <= rounds(row_tiles))
      return count;
  }
  return 1;
}

// A row of the tile gives 64 threads one run of channels each. A tall tile loads each input fewer times.
ConvolutionSchedule depthwise_by_rows(const Axes& result, int64_t run, int64_t tallest, const Target& target) {
  constexpr int64_t threads = 64, blocks_on_each = 8;
  const int64_t area = threads * run, height = result[1].extent;
  const auto tiles = [&](int64_t channels) {
    return result[0].extent * ceil_div(result[2].extent, area / channels) * ceil_div(result[3].extent, channels);
  };
  const int64_t channels = std::ranges::min({128, 64, 32, 16}, {}, tiles);
  int64_t most = tallest;
  while (most > 1 && tiles(channels) * ceil_div(height, most) < blocks_on_each * target.clusters) most /= 2;
  return {
      .height = result[1].fixed ? even_share(height, most) : most, .width = area / channels, .channels = {channels}};
}

Candidates<ConvolutionSchedule> depthwise_schedules(const Convolution& convolution, const Problem& problem,
                                                    const Target& target) {
  const Axes& result = problem.result;
  if (!convolution.goes_by_rows())
    return {{{.height = covering(result[1].extent, 1, 4),
              .width = covering(result[2].extent, 1, 8),
              .channels = {covering(convolution.outputs, 1, 32)}},
             {}}};
  // Short runs leave registers for more blocks. A tall window needs a tall tile to pay for its halo.
  const int64_t tallest = convolution.window[0] > 5 ? 16 : 8;
  Candidates<ConvolutionSchedule> found;
  for (const auto& [run, height] : {std::pair(4, tallest), {4, tallest / 2}, {8, tallest / 2}})
    found.emplace_back(depthwise_by_rows(result, run, height, target), Work());
  return found;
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

Candidates<MatmulSchedule> Matmul::on_gpu(const Problem& problem, const Target& target) {
  const Axes& result = problem.result;
  const int64_t rows = result.end()[-2].extent, columns = result.back().extent, depth = problem.depth().extent;
  const DType type = problem.operands[0].dtype;
  int64_t batch = 1;
  for (const RowAxis& axis : std::span(result).first(result.size() - 2)) batch *= axis.extent;
  const bool streams = rows <= most_streaming_rows && target.has_matrix_unit(type);
  const std::vector<GpuTiling> tilings =
      streams ? std::vector{streaming_tiling(rows, columns, depth, problem.operands[1], target)}
              : gpu_tilings({.rows = rows,
                             .columns = columns,
                             .depth = depth,
                             .type = type,
                             .b_is_k_major = problem.operands[1].strides.end()[-2] == 1,
                             .row_tiles = [&](int64_t height) { return batch * ceil_div(rows, height); },
                             .epilogue = problem.epilogue},
                            target);
  Candidates<MatmulSchedule> found;
  if (const std::optional<MatmulSchedule> schedule = by_whole_columns(problem)) found.emplace_back(*schedule, Work());
  for (const GpuTiling& tile : tilings) {
    // Rows that vary may be as few as half of these, so only many tiles of them make up for an idle one.
    const int64_t row_tiles = ceil_div(rows, tile.rows);
    const bool is_grouped = result.end()[-2].fixed || row_tiles >= 4 * row_tiles_together;
    found.push_back({{.rows = tile.rows,
                      .columns = {tile.columns},
                      .depth = {tile.depth},
                      .together = is_grouped ? tiles_together(batch, row_tiles, ceil_div(columns, tile.columns),
                                                              tile.rows > tile.columns, target)
                                             : 1,
                      .block = depth_block(depth, tile.depth, type),
                      .pieces = tile.pieces},
                     {.cycles = tile.cycles}});
  }
  return found;
}

Candidates<ConvolutionSchedule> Convolution::on_gpu(const Problem& problem, const Target& target) const {
  if (depthwise()) return depthwise_schedules(*this, problem, target);
  const int64_t images = problem.result[0].extent, height = problem.result[1].extent, width = problem.result[2].extent;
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
  const int64_t channels = inputs / groups, taps = window[0] * window[1];
  const int64_t depth = lists_taps() ? std::min<int64_t>(channels * taps, 32) : channels;
  const GpuProduct product{
      .rows = height * width,
      .columns = outputs / groups,
      .depth = depth,
      .taps = lists_taps() ? ceil_div(channels * taps, std::max<int64_t>(depth, 1)) : taps,
      .type = problem.operands[0].dtype,
      .is_image = true,
      .row_tiles = [&](int64_t pixels) { return images * groups * tiles(pixels, width_for(pixels)); },
      .epilogue = problem.epilogue};
  Candidates<ConvolutionSchedule> found;
  for (const GpuTiling& tile : gpu_tilings(product, target))
    found.push_back({{.height = tile.rows / width_for(tile.rows),
                      .width = width_for(tile.rows),
                      .channels = groups == 1 ? Steps{tile.columns} : Steps::exactly(product.columns, tile.columns),
                      .slab = Steps{tile.depth},
                      .pieces = tile.pieces},
                     {.cycles = tile.cycles}});
  return found;
}

// A low block spreads each row over more threads, which changes the order of its sum. So only a fixed number of queries
// gets one.
Candidates<AttentionSchedule> FlashAttention::on_gpu(const Problem& problem, const Target& target) const {
  constexpr int64_t usual_parts = 32, most_parts = 128;
  const bool has_unit = attends_on_tensor_cores(problem, target);
  const RowAxis& queries = problem.result[3];
  const AttentionSchedule usual = gpu_attention(problem, target);
  Candidates<AttentionSchedule> found;
  const auto add = [&](int64_t most_queries, int64_t most_keys, bool is_pipelined) {
    AttentionSchedule schedule = usual;
    schedule.queries =
        queries.fixed ? covering(queries.extent, has_unit ? fewest_unit_rows : 1, most_queries) : most_queries;
    schedule.keys = fixed_keys != 0 && has_unit ? round_up(even_share(fixed_keys, most_keys), 16) : most_keys;
    schedule.is_pipelined = is_pipelined && schedule.queries >= 64 && (fixed_keys == 0 || fixed_keys > schedule.keys);
    // A GPU would wait for the memory once for each part, if it took them one by one.
    schedule.parts = has_parts ? covering(fixed_keys / part_length(), usual_parts, most_parts) : 1;
    found.emplace_back(schedule, Work());
  };
  if (!has_unit) {
    add(32, usual.keys, false);
    return found;
  }
  const int64_t rows = element_count(std::span(problem.operands[0].shape).first(4));
  const int64_t most = rows / 128 >= target.clusters ? 128 : 64;
  // Pipelining holds a second block of scores, for which the widest values leave no registers.
  add(most, usual.keys, usual.keys == longest_key_block);
  add(most, usual.keys, false);
  add(64, 64, false);
  return found;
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
