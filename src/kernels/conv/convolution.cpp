#include "kernels/conv/convolution.hpp"

#include <algorithm>
#include <map>

#include "base/dtype.hpp"
#include "base/shape.hpp"
#include "kernels/conv/winograd.hpp"
#include "kernels/reduce/rows.hpp"
#include "kernels/summation.hpp"

namespace tegula::kernels {
namespace {

// The most pixels in a tile: enough to pay for fetching its weights, or for a depthwise tile's halo.
constexpr int64_t tile_pixels = 200;
constexpr int64_t widest_tile = 32;
// A cache line of floats, so that a depthwise filter stays in registers.
constexpr int64_t depthwise_channels = 16;
// Past this, each tap is loaded by itself.
constexpr int64_t patch_limit = int64_t{1} << 19;

constexpr double copy_cycles = 2;  // for each vector

// The inputs under one tile of the result.
class Patch {
 public:
  Patch(const Convolution& convolution, const ConvolutionSchedule& schedule, const View& image, const Tile& top,
        const Tile& left, const Tile& first_channel, int64_t channels)
      : convolution_(convolution),
        tile_{schedule.height, schedule.width},
        source_(image),
        origin_{top, left, first_channel} {
    for (const int axis : {0, 1})
      shape_.push_back((tile_[axis] - 1) * convolution.stride[axis] + convolution.reach(axis));
    shape_.push_back(channels);
  }

  int64_t taps() const { return convolution_.window[0] * convolution_.window[1]; }
  // Whether the taps overlap so much that loading the patch whole is less work than loading each.
  bool is_dense() const {
    const int64_t pixels = shape_[0] * shape_[1];
    return pixels < taps() * tile_[0] * tile_[1] && shape_[2] > 0 && pixels <= patch_limit / shape_[2];
  }
  DType dtype() const { return source_.dtype(); }
  Tile whole() const { return load(source_, origin_, shape_); }

  Patch slab(const Tile& first_channel, int64_t channels) const {
    Patch part = *this;
    part.origin_[2] += first_channel;
    part.shape_[2] = channels;
    return part;
  }

  // With its padding written out, every tap can be read in place.
  void move_to_scratch(Space space, DType type) {
    const Scratch scratch(shape_, type, space);
    store(scratch, {0, 0, 0}, cast(whole(), type));
    source_ = scratch;
    for (Tile& offset : origin_) offset = 0;
  }

  Tile tap(const Tile& down, const Tile& across, const Tile& channel, int64_t channels) const {
    const auto &stride = convolution_.stride, &dilation = convolution_.dilation;
    const Shape shape = {tile_[0], tile_[1], channels};
    // Only a GPU's last step may reach past the patch's channels, and into another group's.
    const bool overhangs = target().kind == DeviceKind::gpu && convolution_.groups > 1;
    const Tile first = overhangs ? Tile(int64_t{0}) : channel;
    const View seen =
        source_.slice({origin_[0] + down * dilation[0], origin_[1] + across * dilation[1], origin_[2] + first},
                      Shape{tile_[0], tile_[1], overhangs ? shape_[2] : channels}, {stride[0], stride[1], 1});
    return load(seen, {0, 0, overhangs ? channel : Tile(int64_t{0})}, shape);
  }

  // What one column of taps takes from one row of the patch.
  Tile row(int64_t down, const Tile& across) const {
    const Shape shape = {1, tile_[1], shape_[2]};
    const At first = {origin_[0] + down, origin_[1] + across * convolution_.dilation[1], origin_[2]};
    return load(source_.slice(first, shape, {1, convolution_.stride[1], 1}), {0, 0, 0}, shape);
  }

  // For each pixel, part of the list of all its taps' channels. Past the list's end are zeros.
  Tile listed(const Tile& first, int64_t count) const {
    const auto &stride = convolution_.stride, &dilation = convolution_.dilation;
    const Tile place = cast(first, i32) + cast(iota({1, 1, count}, 2), i32), tap = place / shape_[2];
    const Tile down = cast(tap / convolution_.window[1], i64), across = cast(tap % convolution_.window[1], i64);
    return gather(source_, {origin_[0] + iota({tile_[0], 1, 1}, 0) * stride[0] + down * dilation[0],
                            origin_[1] + iota({1, tile_[1], 1}, 1) * stride[1] + across * dilation[1],
                            select(tap < taps(), origin_[2] + cast(place % shape_[2], i64), -1)});
  }

 private:
  const Convolution& convolution_;
  Shape tile_;
  Shape shape_;
  View source_;
  std::vector<Tile> origin_;
};

Tile depthwise_sum(const Patch& patch, const View& weights, const Tile& channel, const Convolution& convolution,
                   const Shape& tile) {
  const auto &window = convolution.window, &stride = convolution.stride, &dilation = convolution.dilation;
  const DType type = accumulator_for(weights.dtype());
  Tile sum = zeros(tile, type);
  if (patch.is_dense() && patch.taps() <= unrolled_depthwise_taps) {
    const Tile pixels = cast(patch.whole(), type);
    // A sum for each row of taps, since one long chain would wait on itself.
    for (int64_t down = 0; down < window[0]; ++down) {
      const auto under = [&](int64_t across) {
        return slice(pixels, {down * dilation[0], across * dilation[1], 0}, tile, {stride[0], stride[1], 1});
      };
      const auto weight = [&](int64_t across) { return cast(load(weights, {down, across, channel}, {tile[2]}), type); };
      Tile row = under(0) * weight(0);
      for (int64_t across = 1; across < window[1]; ++across) row = fma(under(across), weight(across), row);
      sum = down == 0 ? row : sum + row;
    }
    return sum;
  }
  const auto add = [&](Tile& total, const Tile& down, const Tile& across) {
    total = fma(cast(patch.tap(down, across, 0, tile[2]), type),
                cast(load(weights, {down, across, channel}, {tile[2]}), type), total);
  };
  if (patch.taps() > unrolled_depthwise_taps) {
    sum_over_window(sum, window, 1, [&](const Tile& down, const Tile& across) { add(sum, down, across); });
    return sum;
  }
  // In the same order as above, since the tile's size decides between the two.
  for (const Tile& down : range(window[0])) {
    Tile row = zeros(tile, type);
    for (const Tile& across : range(window[1])) add(row, down, across);
    sum += row;
  }
  return sum;
}

// The same for a GPU, where moving a tile's elements among threads is dear. Each row of the result is a tile of its
// own, so that a thread has one column of them all. It loads each input once for a whole column of taps.
std::vector<Tile> depthwise_rows(const Patch& patch, const View& weights, const Tile& channel,
                                 const Convolution& convolution, const Shape& tile) {
  const DType type = accumulator_for(weights.dtype());
  std::vector<Tile> sums;
  for (int64_t row = 0; row < tile[0]; ++row) sums.push_back(zeros({1, tile[1], tile[2]}, type));
  for (const Tile& across : range(convolution.window[1])) {
    std::vector<Tile> taps;
    for (int64_t down = 0; down < convolution.window[0]; ++down)
      taps.push_back(cast(load(weights, {down, across, channel}, {tile[2]}), type));
    std::map<int64_t, Tile> inputs;
    for (int64_t row = 0; row < tile[0]; ++row)
      for (int64_t down = 0; down < convolution.window[0]; ++down) {
        const int64_t place = row * convolution.stride[0] + down * convolution.dilation[0];
        if (!inputs.contains(place)) inputs.emplace(place, cast(patch.row(place, across), type));
        sums[row] = fma(inputs.at(place), taps[down], sums[row]);
      }
  }
  return sums;
}

Tile dense_sum(Patch patch, const View& weights, const Tile& channel, const Convolution& convolution, Shape tile,
               bool bordered) {
  const int64_t depth = convolution.inputs / convolution.groups;
  tile[2] = padded_width(tile[2], weights.dtype());
  // Otherwise each tap would widen its pixels anew.
  const bool widens = is_half(patch.dtype()) && !target().has_matrix_unit(patch.dtype());
  if (patch.is_dense() && (!bordered || widens)) patch.move_to_scratch(Space::cluster, widens ? f32 : patch.dtype());
  Tile sum = zeros(tile, accumulator_for(weights.dtype()));
  sum_over_window(sum, convolution.window, depth, [&](const Tile& down, const Tile& across) {
    for_each_step(depth_steps(depth, weights.dtype()), depth, [&](const Tile& k, int64_t step) {
      const Tile row = (down * convolution.window[1] + across) * depth + k;
      sum = multiply_add(patch.tap(down, across, k, step), load(weights, {row, channel}, {step, tile[2]}), sum);
    });
  });
  return sum;
}

// The same sum for a small memory, which holds a few channels of the patch at a time.
Tile sum_in_slabs(const Patch& patch, const View& weights, const Tile& channel, const Convolution& convolution,
                  const Shape& tile, const Steps& slab) {
  const int64_t depth = convolution.inputs / convolution.groups, width = convolution.window[1];
  Tile sum = zeros(tile, accumulator_for(weights.dtype()));
  for_each_step(slab, depth, [&](const Tile& k, int64_t step) {
    Patch part = patch.slab(k, step);
    if (part.is_dense()) part.move_to_scratch(Space::core, part.dtype());
    const auto add = [&](const Tile& tap) {
      const Tile filter = load(weights, {tap * depth + k, channel}, {step, tile[2]});
      sum = mma(part.tap(tap / width, tap % width, 0, step), filter, sum);
    };
    // Only an innermost loop overlaps its copies with its work.
    if (part.taps() == 1) return add(int64_t{0});
    accumulate(sum, part.taps(), 1, taps_in_block(part.taps(), depth, sum.dtype()), add);
  });
  return sum;
}

// The same sum as one loop of equal products, which a GPU fetches several trips ahead.
Tile sum_in_one_loop(const Patch& patch, const View& weights, const Tile& channel, const Convolution& convolution,
                     const Shape& tile, int64_t step) {
  const int64_t depth = convolution.inputs / convolution.groups, width = convolution.window[1],
                steps = ceil_div(depth, step);
  Tile sum = zeros(tile, accumulator_for(weights.dtype()));
  if (convolution.lists_taps()) {
    const int64_t terms = patch.taps() * depth, block = taps_in_block(ceil_div(terms, step), step, sum.dtype()) * step;
    accumulate(sum, terms, step, block, [&](const Tile& k) {
      sum = mma(patch.listed(k, step), load(weights, {k, channel}, {step, tile[2]}), sum);
    });
    return sum;
  }
  const int64_t trips = patch.taps() * steps;
  accumulate(sum, trips, 1, taps_in_block(trips, step, sum.dtype()), [&](const Tile& trip) {
    const Tile tap = trip / steps, k = trip % steps * step;
    const Tile part = depth % step == 0 ? load(weights, {trip * step, channel}, {step, tile[2]})
                                        : load(weights.split(0, depth)[tap], {k, channel}, {step, tile[2]});
    sum = mma(patch.tap(tap / width, tap % width, k, step), part, sum);
  });
  return sum;
}

void convolve(const View& x, const View& weights, const View& result, const std::array<Tile, 2>& pad,
              const Convolution& convolution, const ConvolutionSchedule& schedule, const Loops& loops,
              const Epilogue& finish) {
  if (convolution.winograd != 0) return winograd(x, weights, result, pad, convolution, schedule, loops, finish);
  const bool depthwise = convolution.depthwise();
  const int64_t sets = depthwise ? 1 : convolution.groups;
  const int64_t inputs = convolution.inputs / sets, outputs = convolution.outputs / sets;
  At grid = {result.extent(0), tiles_over(result.extent(1), schedule.height),
             tiles_over(result.extent(2), schedule.width), sets, ceil_div(outputs, schedule.channels.size)};
  if (schedule.pixels_fastest) std::rotate(grid.begin(), grid.begin() + 3, grid.end());

  loops(grid, [&](At task) {
    if (schedule.pixels_fastest) std::rotate(task.begin(), task.begin() + 2, task.end());
    const Tile &image = task[0], &set = task[3];
    const Tile row = task[1] * schedule.height, column = task[2] * schedule.width;
    const Tile channel = depthwise ? task[4] * schedule.channels.size : first_column(schedule.channels, task[4]);
    with_width(schedule.channels, channel, outputs, [&](int64_t channels) {
      const Shape tile = {schedule.height, schedule.width, channels};
      const Patch patch(convolution, schedule, x[image], row * convolution.stride[0] - pad[0],
                        column * convolution.stride[1] - pad[1], depthwise ? channel : set * inputs,
                        depthwise ? channels : inputs);
      const At at = {image, row, column, set * outputs + channel};
      if (!depthwise) finish.expect(at, {1, schedule.height, schedule.width, channels});
      const View filters = depthwise || weights.rank() == 2 ? weights : weights[set];
      if (target().kind == DeviceKind::gpu && convolution.goes_by_rows()) {
        const std::vector<Tile> rows = depthwise_rows(patch, filters, channel, convolution, tile);
        for (int64_t down = 0; down < schedule.height; ++down)
          finish({image, row + down, column, at[3]}, trimmed(rows[down], channels, 4));
        return;
      }
      const Tile sum = depthwise ? depthwise_sum(patch, filters, channel, convolution, tile)
                       : target().kind == DeviceKind::gpu
                           ? sum_in_one_loop(patch, filters, channel, convolution, tile, schedule.slab->size)
                       : schedule.slab ? sum_in_slabs(patch, filters, channel, convolution, tile, *schedule.slab)
                                       : dense_sum(patch, filters, channel, convolution, tile, schedule.bordered);
      finish_in_pieces(finish, at, sum, channels, schedule.pieces);
    });
  });
}

}  // namespace

std::string ConvolutionSchedule::text() const {
  return fmt::format("convolution, tiles of {} x {} x {}, {}{} fastest", height, width, channels.size,
                     slab ? fmt::format("{} deep, ", slab->size) : "", pixels_fastest ? "pixels" : "channels");
}

std::vector<ConvolutionSchedule> convolution_schedules(const ConvolutionProblem& problem) {
  const auto& [convolution, result, size_is_fixed, bordered, input] = problem;
  if (convolution.winograd != 0) return winograd_schedules(problem);
  const bool depthwise = convolution.depthwise();
  const int64_t outputs = depthwise ? convolution.outputs : convolution.outputs / convolution.groups;
  const int64_t widest = result[1] == 1 ? tile_pixels : depthwise ? 2 * widest_tile : widest_tile;
  ConvolutionSchedule schedule{.width = size_is_fixed ? even_share(result[2], widest) : widest_tile / 2,
                               .channels = Steps::exactly(outputs, depthwise ? depthwise_channels : usual_columns),
                               .bordered = bordered};
  std::vector<ConvolutionSchedule> schedules;
  for (int64_t limit = tile_pixels / schedule.width; limit >= 1; limit /= 2) {
    schedule.height = size_is_fixed || result[1] == 1 ? even_share(result[1], limit) : limit;
    for (const bool pixels_fastest : {false, true}) {
      schedule.pixels_fastest = pixels_fastest;
      if (std::ranges::count(schedules, schedule) == 0 && (!pixels_fastest || convolution.outputs > usual_columns))
        schedules.push_back(schedule);
    }
  }
  return schedules;
}

Work work_of(const ConvolutionProblem& problem, const ConvolutionSchedule& schedule, const Target& target) {
  const Convolution& convolution = problem.convolution;
  if (convolution.winograd != 0) return winograd_work(problem, schedule, target);
  const Shape& result = problem.result;
  const bool depthwise = convolution.depthwise();
  const int64_t sets = depthwise ? 1 : convolution.groups, taps = convolution.window[0] * convolution.window[1];
  const int64_t inputs = convolution.inputs / sets, outputs = convolution.outputs / sets;
  const int64_t tile = std::min(schedule.height, result[1]) * std::min(schedule.width, result[2]);
  const int64_t words = ceil_div(inputs, products_at_once(problem.input, target));
  const auto pixels = double(result[0] * result[1] * result[2]);
  Work work{.row_tiles = double(result[0] * ceil_div(result[1], schedule.height) * ceil_div(result[2], schedule.width)),
            .column_tiles = double(sets * ceil_div(outputs, schedule.channels.size)),
            .rows_fastest = schedule.pixels_fastest,
            .shares_input = convolution.groups == 1};
  work.fullness = pixels * double(convolution.outputs) /
                  (work.row_tiles * work.column_tiles * double(tile * schedule.channels.size));
  work.cycles = depthwise ? pixels * vectors_in(outputs, target) * double(taps) / target.vector_units
                          : double(sets) * product_cycles(pixels, outputs, taps * words, tile, target);
  if (taps > 1 && !problem.bordered) {
    const int64_t patch = ((schedule.height - 1) * convolution.stride[0] + convolution.reach(0)) *
                          ((schedule.width - 1) * convolution.stride[1] + convolution.reach(1));
    work.cycles += work.row_tiles * work.column_tiles * copy_cycles * double(patch) *
                   vectors_in(depthwise ? schedule.channels.size : words, target);
  }
  return work;
}

Candidates<ConvolutionSchedule> Convolution::candidates(const Problem& problem, const Target& target) const {
  const Axes& result = problem.result;
  const ConvolutionProblem own{*this, extents_of(result), result[1].fixed && result[2].fixed, problem.bordered,
                               problem.operands[0].dtype};
  Candidates<ConvolutionSchedule> all;
  for (const ConvolutionSchedule& schedule : convolution_schedules(own))
    all.emplace_back(schedule, work_of(own, schedule, target));
  return all;
}

void Convolution::trace(const ConvolutionSchedule& schedule, const Invocation& call) const {
  convolve(call.operands[0], call.operands[1], call.result, call.pad, *this, schedule, call.loops, call.finish);
}

}  // namespace tegula::kernels
