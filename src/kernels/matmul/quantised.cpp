#include "kernels/matmul/quantised.hpp"

#include <algorithm>

#include "base/block_scaling.hpp"
#include "base/shape.hpp"

namespace tegula::kernels {
namespace {

// A generous count for each element of a square tile: the sums, the operands, the steps between, and the epilogue.
constexpr int64_t bytes_per_element = 64;
// So few rows use each weight only once or twice. They take the whole depth in one step, so that the weights are read
// in the order in which they lie.
constexpr int64_t few_rows = 4, deepest_stream = int64_t{1} << 14;
// More rows share an unpacked panel of weights, which stays in the first-level cache if each column has so many bytes.
constexpr int64_t bytes_in_step = 1024;
// A longer block is taken in parts of this length by every schedule, so that all round alike.
constexpr int64_t longest_block = 256;
// In vector ops for each byte of a step: to unpack a vector of weights, and to get a row of `a` ready for one task.
constexpr double ops_to_unpack = 0.25, ops_to_copy = 0.25;
constexpr int64_t longest_quantised_run = 2048, rows_in_quantising_task = 8;

}  // namespace

Candidates<MatmulSchedule> BlockScaledMatmul::candidates(const Problem& problem, const Target& target) const {
  const int64_t rows = problem.result[0].extent, columns = problem.result[1].extent;
  const int64_t depth = round_up(problem.depth().extent, block);
  const int64_t unpacked_bytes = !takes_bytes ? bytes_of(f32) : bits == 8 ? 2 : 1;
  const int64_t deepest = rows <= few_rows ? deepest_stream : bytes_in_step / unpacked_bytes;
  const Steps steps = block > longest_block || problem.operands[0].dtype == f64
                          ? Steps{longest_block}
                          : Steps::exactly(depth, block * even_share(depth / block, deepest / block));
  // Bytes without a matrix unit take two ops for each 4 bits of four products.
  const double products_in_op = !takes_bytes ? 1 : target.has_matrix_unit(i8) || bits < 8 ? 3 : 1.5;
  const Shape heights = rows == 1 ? Shape{1} : rows <= few_rows ? Shape{few_rows} : Shape{204, 102, 48};
  Candidates<MatmulSchedule> all;
  for (int64_t width = rows > few_rows ? 4 * usual_columns : usual_columns; width >= usual_columns; width /= 2)
    for (const int64_t height : heights) {
      const auto row_tiles = double(ceil_div(rows, height)), column_tiles = double(ceil_div(columns, width));
      const double readying =
          row_tiles * vectors_in(columns, target) * ops_to_unpack + column_tiles * double(rows) * ops_to_copy;
      const double cycles = product_cycles(double(rows), columns, depth, height, target) / products_in_op +
                            double(depth * unpacked_bytes) * readying / target.vector_units;
      all.emplace_back(MatmulSchedule{.rows = height, .columns = {width}, .depth = steps},
                       Work{.cycles = cycles,
                            .row_tiles = row_tiles,
                            .column_tiles = column_tiles,
                            .fullness = double(rows * columns) / (row_tiles * double(std::min(height, rows)) *
                                                                  column_tiles * double(std::min(width, columns)))});
    }
  return all;
}

// A few rows take as many words at once as a block of threads can hold, in tiles so narrow that every multiprocessor
// has one. More rows share weights that are unpacked into shared memory.
MatmulSchedule BlockScaledMatmul::on_gpu(const Problem& problem, const Target& target) const {
  constexpr int64_t narrow = 16, most_words = 1 << 14, most_staged = 1 << 15;
  const int64_t rows = problem.result[0].extent, columns = problem.result[1].extent;
  const bool has_unit = target.has_matrix_unit(f16) && problem.operands[0].dtype != f32;
  if (!has_unit || block > longest_block || !suits_gpu_registers({rows, narrow}, bits, block)) {
    const int64_t side = has_unit && rows > 64 ? 128 : 64;
    return {.rows = rows > 16 ? side : 16, .columns = {side}, .depth = {has_unit ? 64 : 32}, .rows_fastest = true};
  }
  const int64_t width = columns / (2 * narrow) >= 4 * target.clusters ? 2 * narrow : narrow;
  const int64_t blocks = ceil_div(problem.depth().extent, block), height = rows == 1 ? 1 : round_up(rows, 8);
  const int64_t most_blocks = std::min(most_words / width / (block * bits / 32), most_staged / height / block);
  return {.rows = height,
          .columns = {width},
          .depth = {block * even_share(blocks, most_blocks)},
          .streams = blocks <= most_blocks};
}

MatmulSchedule BlockScaledMatmul::on_scratchpad(const Problem& /*problem*/, const Room& room) {
  const auto fits = [&](int64_t side) { return side * side * bytes_per_element <= room.bytes; };
  int64_t side = 64;
  while (side > 16 && !fits(side)) side /= 2;
  return {.rows = fits(side) ? side : 4, .columns = {side}, .depth = {side}, .rows_fastest = true};
}

void BlockScaledMatmul::trace(const MatmulSchedule& schedule, const Invocation& call) const {
  const View &a = call.operands[0], &words = call.operands[1], &scales = call.operands[2];
  const int64_t height = schedule.rows, width = schedule.columns.size, in_word = 32 / bits;
  const int64_t whole = std::min(block, schedule.depth.size);
  At grid = {tiles_over(a.extent(0), height), tiles_over(words.extent(1), width)};
  if (schedule.rows_fastest) std::swap(grid[0], grid[1]);
  call.loops(grid, [&](At task) {
    if (schedule.rows_fastest) std::swap(task[0], task[1]);
    const Tile row = task[0] * height, column = task[1] * width;
    Tile sum = zeros({height, width}, takes_bytes ? f32 : accumulator_for(a.dtype()));
    const auto add = [&](const Tile& k, int64_t depth) {
      // A step that is shorter than a block has the scale of the block that it is in.
      const int64_t blocks = std::max<int64_t>(depth / block, 1);
      const auto of_blocks = [&](const View& view) { return load(view, {k / block, column}, {blocks, width}); };
      BlockScaled weights{load(words, {k / in_word, column}, {depth / in_word, width}), of_blocks(scales), int(bits)};
      if (has_zeros) weights.zeros = of_blocks(call.operands[3]);
      if (schedule.streams) call.earlier_stages();
      const Tile left = load(a, {row, k}, {height, depth});
      if (!takes_bytes) sum = mma(left, weights, sum);
      else sum = mma(QuantisedRows{left, load(call.operands.back(), {row, k / block}, {height, blocks})}, weights, sum);
    };
    if (schedule.streams) add(int64_t{0}, schedule.depth.size);
    else for_each_step(schedule.depth, tiles_over(a.extent(1), whole) * whole, add);
    call.finish({row, column}, sum);
  });
}

Shape QuantiseRows::tile(const Problem& problem) const {
  const int64_t blocks = problem.result[1].extent / block;
  return {problem.result[0].extent == 1 ? 1 : rows_in_quantising_task,
          block * even_share(blocks, longest_quantised_run / block)};
}

void QuantiseRows::trace(const Shape& tile, const Invocation& call) const {
  const View &x = call.operands[0], &scales = call.operands[1];
  // A task takes whole rows, so one row needs no second thread.
  as_tasks({tiles_over(x.extent(0), tile[0])}, [&](const At& task) {
    for (const Tile& row : range(task[0] * tile[0], minimum((task[0] + 1) * tile[0], x.extent(0))))
      for (const Tile& k : range(0, x.extent(1), tile[1])) {
        const QuantisedRows rounded = quantise_rows(load(x, {row, k}, {1, tile[1]}), block);
        call.finish({row, k}, rounded.bytes);
        store(scales, {row, k / block}, rounded.scales);
      }
  });
}

}  // namespace tegula::kernels
