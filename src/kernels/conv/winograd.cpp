#include "kernels/conv/winograd.hpp"

#include <algorithm>
#include <limits>

#include "base/shape.hpp"
#include "kernels/conv/winograd_ranges.hpp"

namespace tegula::kernels {
namespace {

constexpr int64_t line = transformed_channels;
constexpr int64_t widest_block = 16;
// The transformed weights take more memory, and longer to make, so a small gain is not worth it.
constexpr double least_gain = 1.15;

// An odd number of cache lines, so that the points of one patch do not all meet in one set of the cache.
int64_t odd_lines(int64_t channels) { return (ceil_div(channels, line) | 1) * line; }

// One task's patches, in rows of `across`.
class PatchGroup {
 public:
  // The first patch's inputs start at `top` and `left` of the image. `results` starts with its results, and gives only
  // the extents.
  PatchGroup(const Convolution& convolution, const ConvolutionSchedule& schedule, const View& image, const Tile& top,
             const Tile& left, const View& results)
      : image_(image),
        results_(results),
        top_(top),
        left_(left),
        side_(convolution.winograd),
        span_(side_ + 2),
        across_(schedule.width / side_),
        patches_(schedule.height / side_ * across_),
        depth_(convolution.inputs),
        columns_(winograd_columns(convolution)),
        down_(minimum(tiles_over(results.extent(0), side_), schedule.height / side_)),
        inputs_({span_ * span_, patches_ | 1, odd_lines(depth_)}, f32, Space::cluster),
        sums_({span_ * span_, patches_ | 1, odd_lines(columns_)}, f32, Space::cluster),
        is_direct_({patches_}, boolean) {}

  void find_uneven_patches() const {
    const int64_t width = across_ * side_ + 2;
    const Scratch magnitudes({patches_ / across_ * side_ + 2, width}, i32);
    for (const Tile& row : range(down_ * side_ + 2))
      for (const Tile& column : range(width))
        store(magnitudes, {row, column}, pixel_magnitudes(image_, top_ + row, left_ + column, depth_, {1, 1, depth_}));
    for (const Tile& row : range(down_))
      for (const Tile& column : range(across_)) {
        const At at = {row * side_, column * side_};
        store(is_direct_, {row * across_ + column},
              !has_even_windows(load(magnitudes, at, {span_, span_}), valid(results_, at, {side_, side_})));
      }
  }

  // Down the columns first, since neighbouring patches share those.
  void take_inputs() const {
    const int64_t width = across_ * side_ + 2;
    const Scratch halfway({width, span_, line}, f32);
    for (const Tile& row : range(down_))
      for (const Tile& channel : range(0, depth_, line)) {
        for (const Tile& column : range(width)) {
          const Line points = transformed_inputs(line_of(span_, [&](int64_t i) {
            return cast(load(image_, {top_ + row * side_ + i, left_ + column, channel}, {line}), f32);
          }));
          for (int64_t i = 0; i < span_; ++i) store(halfway, {column, i, 0}, points[i]);
        }
        for (const Tile& patch : range(across_))
          for (const Tile& i : range(span_)) {
            const Line points = transformed_inputs(
                line_of(span_, [&](int64_t j) { return load(halfway, {patch * side_ + j, i, 0}, {line}); }));
            for (int64_t j = 0; j < span_; ++j)
              store(inputs_, {i * span_ + j, row * across_ + patch, channel}, points[j]);
          }
      }
  }

  void multiply(const View& panel) const {
    const Tile count = down_ * across_;
    const int64_t padded = padded_width(columns_, f32);
    for (const Tile& point : range(span_ * span_)) {
      const View destination = sums_[point].slice({0, 0}, {count, odd_lines(columns_)});
      Tile sum = zeros({patches_, padded}, f32);
      for_each_step(depth_steps(depth_), depth_, [&](const Tile& k, int64_t step) {
        sum = mma(load(inputs_[point], {0, k}, {patches_, step}), load(panel, {point * depth_ + k, 0}, {step, padded}),
                  sum);
      });
      store(destination, {0, 0}, sum);
    }
  }

  // `finish` gets a patch's offsets in the block, and its results.
  void give_results(const View& panel, const std::function<void(const Tile&, const Tile&, const Tile&)>& finish) const {
    const Scratch results({side_, side_, round_up(columns_, line)}, f32);
    for (const Tile& row : range(down_))
      for (const Tile& column : range(across_)) {
        const Tile patch = row * across_ + column;
        when(is_direct_(patch), [&] { store(results, {0, 0, 0}, direct_sums(panel, row, column)); }).otherwise([&] {
          transform_sums(patch, results);
        });
        finish(row * side_, column * side_, load(results, {0, 0, 0}, {side_, side_, columns_}));
      }
  }

 private:
  void transform_sums(const Tile& patch, const View& results) const {
    for (const Tile& channel : range(0, columns_, line)) {
      std::vector<Line> halfway;
      for (int64_t j = 0; j < span_; ++j)
        halfway.push_back(transformed_sums(
            line_of(span_, [&](int64_t i) { return load(sums_, {i * span_ + j, patch, channel}, {line}); })));
      for (int64_t i = 0; i < side_; ++i) {
        const Line pixels = transformed_sums(line_of(span_, [&](int64_t j) { return halfway[j][i]; }));
        for (int64_t j = 0; j < side_; ++j) store(results, {i, j, channel}, pixels[j]);
      }
    }
  }

  Tile direct_sums(const View& panel, const Tile& row, const Tile& column) const {
    const int64_t padded = padded_width(columns_, f32);
    const Scratch pixels({span_, span_, depth_}, f32);
    store(pixels, {0, 0, 0},
          cast(load(image_, {top_ + row * side_, left_ + column * side_, 0}, {span_, span_, depth_}), f32));
    Tile sum = zeros({side_, side_, padded}, f32);
    for (const Tile& down : range(3))
      for (const Tile& across : range(3)) {
        const Tile plane = span_ * span_ + down * 3 + across;
        sum = mma(load(pixels, {down, across, 0}, {side_, side_, depth_}),
                  load(panel, {plane * depth_, 0}, {depth_, padded}), sum);
      }
    return sum;
  }

  View image_, results_;
  Tile top_, left_;
  int64_t side_, span_, across_, patches_, depth_, columns_;
  Tile down_;
  Scratch inputs_, sums_, is_direct_;
};

double best_cycles(const Convolution& convolution, const Shape& result, const Target& target) {
  const ConvolutionProblem problem{convolution, result};
  const int64_t span = convolution.winograd != 0 ? convolution.winograd + 2 : 3;
  const Footprint operands{
      .input = {},
      .weights = {4.0 * double(span * span * convolution.inputs * convolution.outputs), from_memory},
      .others = {}};
  double best = std::numeric_limits<double>::infinity();
  for (const ConvolutionSchedule& schedule : convolution_schedules(problem))
    best = std::min(best, predict(work_of(problem, schedule, target), operands, target, 1).cycles);
  return best;
}

}  // namespace

int64_t choose_winograd(const Convolution& convolution, const Shape& result, const Target& target, bool weights_vary) {
  const Convolution eligible{.inputs = convolution.inputs, .outputs = convolution.outputs, .window = {3, 3}};
  if (convolution != eligible || std::min(convolution.inputs, convolution.outputs) < line || element_count(result) == 0)
    return 0;
  if (weights_vary && convolution.outputs % winograd_columns(convolution) != 0) return 0;
  int64_t chosen = 0;
  double best = best_cycles(convolution, result, target) / least_gain;
  for (const int64_t side : {2, 4}) {
    Convolution tried = convolution;
    tried.winograd = side;
    const auto transformed_bytes = double(4 * winograd_planes(side) * convolution.inputs * convolution.outputs);
    const double cycles = best_cycles(tried, result, target) + (weights_vary ? 2 * from_memory * transformed_bytes : 0);
    if (cycles < best) std::tie(chosen, best) = std::pair(side, cycles);
  }
  return chosen;
}

int64_t winograd_columns(const Convolution& convolution) {
  return std::min(round_up(even_share(convolution.outputs, usual_columns), line), convolution.outputs);
}

std::vector<float> winograd_weight_matrix(int64_t side) {
  std::vector<float> matrix = winograd_filter_matrix(side);
  for (int64_t plane = 0; plane < winograd_taps; ++plane)
    for (int64_t tap = 0; tap < winograd_taps; ++tap) matrix.push_back(plane == tap ? 1 : 0);
  return matrix;
}

std::vector<ConvolutionSchedule> winograd_schedules(const ConvolutionProblem& problem) {
  const auto& [convolution, result, size_is_fixed, bordered, input] = problem;
  const int64_t side = convolution.winograd, columns = winograd_columns(convolution);
  const int64_t down = ceil_div(result[1], side), panels = ceil_div(convolution.outputs, columns);
  const int64_t across = size_is_fixed ? even_share(ceil_div(result[2], side), widest_block) : widest_block / 2;
  std::vector<ConvolutionSchedule> schedules;
  for (int64_t limit = 64 / across; limit >= 1; limit /= 2)
    for (int64_t together = panels; together >= 1; together /= 2) {
      const ConvolutionSchedule schedule{.height = side * (size_is_fixed ? even_share(down, limit) : limit),
                                         .width = side * across,
                                         .channels = {columns * even_share(panels, together)},
                                         .pixels_fastest = together < panels};
      if (std::ranges::count(schedules, schedule) == 0) schedules.push_back(schedule);
    }
  return schedules;
}

Work winograd_work(const ConvolutionProblem& problem, const ConvolutionSchedule& schedule, const Target& target) {
  const Convolution& convolution = problem.convolution;
  const Shape& result = problem.result;
  const int64_t side = convolution.winograd, points = winograd_points(side), columns = winograd_columns(convolution);
  const int64_t panels = ceil_div(convolution.outputs, columns), blocks_across = ceil_div(result[2], schedule.width);
  const int64_t down = ceil_div(result[1], side), across = schedule.width / side;
  const int64_t block = std::min(schedule.height / side, down) * across;
  const auto patches = double(result[0] * down * blocks_across * across);
  Work work{.row_tiles = double(result[0] * ceil_div(result[1], schedule.height) * blocks_across),
            .column_tiles = double(ceil_div(convolution.outputs, schedule.channels.size)),
            .rows_fastest = schedule.pixels_fastest,
            .scratch_bytes = 4.0 * double(points * block * (convolution.inputs + columns))};
  work.fullness = patches * double(panels * columns) /
                  (work.row_tiles * work.column_tiles * double(block * schedule.channels.size));
  constexpr double input_cycles = 3.5, result_cycles = 2.5;  // for each vector of each point
  work.unstreamed = double(points) * patches *
                    (input_cycles * work.column_tiles * vectors_in(convolution.inputs, target) +
                     result_cycles * vectors_in(panels * columns, target));
  work.cycles =
      double(points * panels) * product_cycles(patches, columns, convolution.inputs, block, target) + work.unstreamed;
  return work;
}

void winograd(const View& x, const View& weights, const View& result, const std::array<Tile, 2>& pad,
              const Convolution& convolution, const ConvolutionSchedule& schedule, const Loops& loops,
              const Epilogue& finish) {
  const int64_t columns = winograd_columns(convolution), together = schedule.channels.size / columns;
  const int64_t panels = ceil_div(convolution.outputs, columns);
  weights.pin(-1);  // so that a panel that is not packed is read in place all the same
  const At grid = {ceil_div(panels, together), result.extent(0), tiles_over(result.extent(1), schedule.height),
                   tiles_over(result.extent(2), schedule.width)};
  loops(grid, [&](const At& task) {
    const Tile &image = task[1], row = task[2] * schedule.height, column = task[3] * schedule.width;
    const View results =
        result[image].permute({2, 0, 1})[0].slice({row, column}, {result.extent(1) - row, result.extent(2) - column});
    const PatchGroup block(convolution, schedule, x[image], row - pad[0], column - pad[1], results);
    block.find_uneven_patches();
    block.take_inputs();
    for (const Tile& panel : range(task[0] * together, minimum((task[0] + 1) * together, panels))) {
      finish.expect({image, row, column, panel * columns}, {1, schedule.height, schedule.width, columns});
      block.multiply(weights[panel]);
      block.give_results(weights[panel], [&](const Tile& down, const Tile& across, const Tile& patch) {
        finish({image, row + down, column + across, panel * columns}, trimmed(patch, columns, 4));
      });
    }
  });
}

}  // namespace tegula::kernels
