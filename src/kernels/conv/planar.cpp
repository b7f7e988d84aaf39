// A task copies its patch of the image, with the padding, and then goes over it in blocks whose sums stay in registers.
// A block is all the group's outputs for a few rows of pixels. For one column of the window, it loads each input row
// once and uses it for every tap and every output. Loads that do not start on a cache line take twice as long, so that
// counts.

#include "kernels/conv/planar.hpp"

#include <algorithm>

#include "base/shape.hpp"

namespace tegula::kernels {
namespace {

// In elements. It leaves most of a second-level cache to the image and the result.
constexpr int64_t largest_patch = 1 << 15;
constexpr int64_t widest_planar_tile = 256, tallest_block = 8, most_vectors_in_row = 4;

struct RegisterBlock {
  // Half of the registers hold sums. An image of one row has them side by side.
  RegisterBlock(int64_t outputs, bool has_one_row, const Target& target) {
    const int64_t sums = std::max<int64_t>(target.vector_registers / 2 / outputs, 1);
    rows = has_one_row ? 1 : std::min(sums, tallest_block);
    columns = (has_one_row ? std::min(sums, most_vectors_in_row) : 1) * target.lanes;
  }

  int64_t rows, columns;
};

int64_t rows_under(const Convolution& convolution, int64_t rows) {
  return (rows - 1) * convolution.stride[0] + convolution.reach(0);
}

// The sums of one block, for each output and then each row.
std::vector<Tile> block_sums(const Convolution& convolution, const RegisterBlock& block, const View& patch,
                             const View& weights, const Tile& top, const Tile& left) {
  const int64_t outputs = convolution.outputs / convolution.groups, height = convolution.window[0];
  const Shape run = {1, block.columns};
  std::vector<Tile> sums;
  while (std::ssize(sums) < outputs * block.rows) sums.push_back(zeros(run, f32));
  for (const Tile& channel : range(convolution.inputs / convolution.groups))
    for (const Tile& across : range(convolution.window[1])) {
      const Tile pixels = load(patch, {channel, top * convolution.stride[0], left + across * convolution.dilation[1]},
                               {rows_under(convolution, block.rows), block.columns});
      const Tile taps = load(weights, {channel, across, 0}, {outputs * height});
      for (int64_t index = 0; Tile & sum : sums) {
        const int64_t output = index / block.rows, row = index++ % block.rows;
        for (int64_t down = 0; down < height; ++down)
          sum = fma(slice(pixels, {row * convolution.stride[0] + down * convolution.dilation[0], 0}, run),
                    slice(taps, {output * height + down}, {1}), sum);
      }
    }
  return sums;
}

}  // namespace

Candidates<Shape> PlanarConvolution::candidates(const Problem& problem, const Target& target) const {
  const int64_t inputs = convolution.inputs / convolution.groups, outputs = convolution.outputs / convolution.groups;
  const RowAxis &height = problem.result[2], &width = problem.result[3];
  const bool has_one_row = height.fixed && height.extent == 1;
  const RegisterBlock block(outputs, has_one_row, target);
  // So many columns of one block's rows fit.
  const int64_t room = largest_patch / inputs / rows_under(convolution, block.rows);
  const int64_t widest = std::clamp(room, block.columns, has_one_row ? largest_patch / 16 : widest_planar_tile);
  const int64_t columns = round_up(even_share(width.fixed ? width.extent : widest / 2, widest), block.columns);
  const auto patch = [&](int64_t rows) {
    return inputs * rows_under(convolution, rows) * (columns + convolution.reach(1));
  };
  const double vectors = double(element_count(extents_of(problem.result))) / target.lanes;
  const double products =
      vectors * double(inputs * convolution.window[0] * convolution.window[1]) / target.vector_units;
  Candidates<Shape> found;
  // A tile of one row is how `trace` knows an image of one row.
  for (int64_t rows = has_one_row ? 1 : std::max<int64_t>(block.rows, 2);
       found.empty() || (rows < 2 * height.extent && patch(rows) <= largest_patch); rows *= 2) {
    const Shape tile = {1, outputs, rows, columns};
    Work work = work_in_tiles(problem.result, tile, products);
    work.cycles += work.row_tiles * 2 * double(patch(rows)) / target.lanes;
    found.emplace_back(tile, work);
  }
  return found;
}

void PlanarConvolution::trace(const Shape& tile, const Invocation& call) const {
  const View &x = call.operands[0], &result = call.result;
  const int64_t inputs = convolution.inputs / convolution.groups, outputs = convolution.outputs / convolution.groups;
  const int64_t height = tile[2], width = tile[3];
  const RegisterBlock block(outputs, height == 1, target());
  const Shape plane = {rows_under(convolution, height), round_up(width + convolution.reach(1) - 1, target().lanes)};
  const At grid = {result.extent(0), convolution.groups, tiles_over(result.extent(2), height),
                   tiles_over(result.extent(3), width)};
  call.loops(grid, [&](const At& task) {
    const Tile &image = task[0], &group = task[1], row = task[2] * height, column = task[3] * width;
    const Scratch patch({inputs, plane[0], plane[1]}, f32, Space::cluster),
        sums({outputs, height, width}, f32, Space::cluster);
    for (const Tile& channel : range(inputs))
      store(patch, {channel, 0, 0},
            load(x, {image, group * inputs + channel, row * convolution.stride[0] - call.pad[0], column - call.pad[1]},
                 plane));
    for (const Tile& top : range(0, minimum(result.extent(2) - row, height), block.rows))
      for (const Tile& left : range(0, minimum(result.extent(3) - column, width), block.columns))
        for (int64_t index = 0;
             const Tile& sum : block_sums(convolution, block, patch, call.operands[1][group], top, left)) {
          store(sums, {index / block.rows, top + index % block.rows, left}, sum);
          ++index;
        }
    call.finish({image, group * outputs, row, column},
                reshape(load(sums, {0, 0, 0}, {outputs, height, width}), {1, outputs, height, width}));
  });
}

}  // namespace tegula::kernels
