#include "templates/convolution.hpp"

#include <algorithm>

#include "base/dtype.hpp"
#include "base/shape.hpp"
#include "templates/rows.hpp"

namespace tegula::templates {
namespace {

// Pixels in a tile: enough to pay for fetching its weights, or for a depthwise tile's halo.
constexpr int64_t tile_pixels = 200;
constexpr int64_t depthwise_pixels = 112;
constexpr int64_t widest_tile = 32;
// Past these, each tap is loaded by itself.
constexpr int64_t patch_limit = int64_t{1} << 19;
constexpr int64_t unrolled_taps = 49;

int64_t even_share(int64_t extent, int64_t limit) {
  return extent < 1 ? 1 : ceil_div(extent, ceil_div(extent, std::max<int64_t>(limit, 1)));
}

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
      shape_.push_back((tile_[axis] - 1) * convolution.stride[axis] +
                       (convolution.window[axis] - 1) * convolution.dilation[axis] + 1);
    shape_.push_back(channels);
  }

  int64_t taps() const { return convolution_.window[0] * convolution_.window[1]; }
  // Whether the taps overlap so much that loading the patch whole is less work than loading each.
  bool is_dense() const {
    const int64_t pixels = shape_[0] * shape_[1];
    return pixels < taps() * tile_[0] * tile_[1] && shape_[2] > 0 && pixels <= patch_limit / shape_[2];
  }
  Tile whole() const { return load(source_, origin_, shape_); }

  Patch slab(const Tile& first_channel, int64_t channels) const {
    Patch part = *this;
    part.origin_[2] += first_channel;
    part.shape_[2] = channels;
    return part;
  }

  // With its padding written out, every tap can be read in place.
  void move_to_scratch(Space space) {
    const Scratch scratch(shape_, source_.dtype(), space);
    store(scratch, {0, 0, 0}, whole());
    source_ = scratch;
    for (Tile& offset : origin_) offset = 0;
  }

  Tile tap(const Tile& down, const Tile& across, const Tile& channel, int64_t channels) const {
    const auto& [groups, inputs, outputs, window, stride, dilation] = convolution_;
    const Shape shape = {tile_[0], tile_[1], channels};
    const View seen =
        source_.slice({origin_[0] + down * dilation[0], origin_[1] + across * dilation[1], origin_[2] + channel}, shape,
                      {stride[0], stride[1], 1});
    return load(seen, {0, 0, 0}, shape);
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
  const auto& [groups, inputs, outputs, window, stride, dilation] = convolution;
  const DType type = accumulator_for(weights.dtype());
  Tile sum = zeros(tile, type);
  if (patch.is_dense() && patch.taps() <= unrolled_taps) {
    const Tile pixels = cast(patch.whole(), type);
    const Tile filter = cast(load(weights, {0, 0, channel}, {window[0], window[1], tile[2]}), type);
    for (int64_t down = 0; down < window[0]; ++down)
      for (int64_t across = 0; across < window[1]; ++across)
        sum += slice(pixels, {down * dilation[0], across * dilation[1], 0}, tile, {stride[0], stride[1], 1}) *
               slice(filter, {down, across, 0}, {1, 1, tile[2]});
    return sum;
  }
  for (const Tile& down : range(window[0]))
    for (const Tile& across : range(window[1]))
      sum += cast(patch.tap(down, across, 0, tile[2]), type) *
             cast(load(weights, {down, across, channel}, {tile[2]}), type);
  return sum;
}

Tile dense_sum(Patch patch, const View& weights, const Tile& channel, const Convolution& convolution, Shape tile) {
  const int64_t depth = convolution.inputs / convolution.groups;
  tile[2] = padded_width(tile[2], weights.dtype());
  if (patch.is_dense()) patch.move_to_scratch(Space::cluster);
  Tile sum = zeros(tile, accumulator_for(weights.dtype()));
  for (const Tile& down : range(convolution.window[0]))
    for (const Tile& across : range(convolution.window[1]))
      for_each_step(depth_steps(depth), depth, [&](const Tile& k, int64_t step) {
        const Tile row = (down * convolution.window[1] + across) * depth + k;
        sum = mma(patch.tap(down, across, k, step), load(weights, {row, channel}, {step, tile[2]}), sum);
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
    if (part.is_dense()) part.move_to_scratch(Space::core);
    const auto add = [&](const Tile& tap) {
      const Tile filter = load(weights, {tap * depth + k, channel}, {step, tile[2]});
      sum = mma(part.tap(tap / width, tap % width, 0, step), filter, sum);
    };
    // Only an innermost loop overlaps its copies with its work.
    if (part.taps() == 1) return add(int64_t{0});
    for (const Tile& tap : range(part.taps())) add(tap);
  });
  return sum;
}

}  // namespace

std::string ConvolutionSchedule::text() const {
  return fmt::format("convolution, tiles of {} x {} x {}, {}{} fastest", height, width, channels.size,
                     slab ? fmt::format("{} deep, ", slab->size) : "", pixels_fastest ? "pixels" : "channels");
}

ConvolutionSchedule schedule_convolution(const Convolution& convolution, const Shape& result, bool size_is_fixed,
                                         const Target& /*target*/, int threads) {
  const bool depthwise = convolution.depthwise();
  const int64_t sets = depthwise ? 1 : convolution.groups, outputs = convolution.outputs / sets;
  const int64_t pixels = depthwise ? depthwise_pixels : tile_pixels, widest = result[1] == 1 ? pixels : widest_tile;
  ConvolutionSchedule schedule{
      .width = size_is_fixed ? even_share(result[2], widest) : widest / 2,
      .channels = Steps::exactly(outputs, depthwise ? tile_width(outputs, usual_columns) : usual_columns)};
  Shape heights;
  for (int64_t limit = pixels / schedule.width; limit >= 1; limit /= 2)
    heights.push_back(size_is_fixed || result[1] == 1 ? even_share(result[1], limit) : limit);
  const int64_t others =
      result[0] * ceil_div(result[2], schedule.width) * sets * ceil_div(outputs, schedule.channels.size);
  schedule.height = balanced_size(heights, result[1], others, threads);
  // Each thread takes its own part of whichever is larger, the weights or the pixels.
  schedule.pixels_fastest =
      !depthwise && convolution.window[0] * convolution.window[1] * outputs > result[0] * result[1] * result[2];
  return schedule;
}

void convolve(const View& x, const View& weights, const View& result, const std::array<Tile, 2>& pad,
              const Convolution& convolution, const ConvolutionSchedule& schedule, const Epilogue& finish) {
  const bool depthwise = convolution.depthwise();
  const int64_t sets = depthwise ? 1 : convolution.groups;
  const int64_t inputs = convolution.inputs / sets, outputs = convolution.outputs / sets;
  std::vector<Tile> grid = {result.extent(0), (result.extent(1) + (schedule.height - 1)) / schedule.height,
                            (result.extent(2) + (schedule.width - 1)) / schedule.width, sets,
                            ceil_div(outputs, schedule.channels.size)};
  if (schedule.pixels_fastest) std::rotate(grid.begin(), grid.begin() + 3, grid.end());

  for (std::vector<Tile> task : tasks(grid)) {
    if (schedule.pixels_fastest) std::rotate(task.begin(), task.begin() + 2, task.end());
    const Tile &image = task[0], &set = task[3];
    const Tile row = task[1] * schedule.height, column = task[2] * schedule.width;
    const Tile channel = depthwise ? task[4] * schedule.channels.size : first_column(schedule.channels, task[4]);
    with_width(schedule.channels, channel, outputs, [&](int64_t channels) {
      const Shape tile = {schedule.height, schedule.width, channels};
      const Patch patch(convolution, schedule, x[image], row * convolution.stride[0] - pad[0],
                        column * convolution.stride[1] - pad[1], depthwise ? channel : set * inputs,
                        depthwise ? channels : inputs);
      const Tile sum = depthwise       ? depthwise_sum(patch, weights, channel, convolution, tile)
                       : schedule.slab ? sum_in_slabs(patch, weights[set], channel, convolution, tile, *schedule.slab)
                                       : dense_sum(patch, weights[set], channel, convolution, tile);
      finish({image, row, column, set * outputs + channel}, trimmed(sum, channels, 4));
    });
  }
}

}  // namespace tegula::templates
