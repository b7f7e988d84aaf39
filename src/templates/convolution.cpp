#include "templates/convolution.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/shape.hpp"

namespace tegula::templates {

using std::int64_t;

std::string ConvolutionSchedule::text() const {
  return fmt::format("convolution, tiles of {} x {} x {}, {} fastest", height, width, channels,
                     pixels_fastest ? "pixels" : "channels");
}

ConvolutionSchedule schedule_convolution(const Convolution& convolution, const Shape& result, const Target& target,
                                         int /*threads*/) {
  const int64_t outputs = convolution.depthwise() ? convolution.outputs : convolution.outputs / convolution.groups;
  return {std::clamp<int64_t>(result[1], 1, 7), std::clamp<int64_t>(result[2], 1, 14),
          std::clamp<int64_t>(outputs, 1, std::max(target.mma_columns, 8))};
}

void convolve(const View& x, const View& weights, const View& result, const std::array<Tile, 2>& pad,
              const Convolution& convolution, const ConvolutionSchedule& schedule, const Epilogue& finish) {
  const auto& [groups, inputs, outputs, window, stride, dilation] = convolution;
  const auto [height, width, channels, pixels_fastest] = schedule;
  const int64_t sets = convolution.depthwise() ? 1 : groups, depth = inputs / groups, per_set = outputs / sets;
  const int64_t step = per_set % channels == 0 || sets == 1 ? channels : 1;
  for (auto [image, i, j, set, block] :
       tasks({result.extent(0), (result.extent(1) + (height - 1)) / height, (result.extent(2) + (width - 1)) / width,
              sets, ceil_div(per_set, step)})) {
    Tile sum = zeros({height, width, step}, accumulator_for(x.dtype()));
    for (const Tile& tap : range(window[0] * window[1])) {
      const Tile down = tap / window[1], across = tap % window[1];
      const View seen = x[image].slice({i * height * stride[0] + down * dilation[0] - pad[0],
                                        j * width * stride[1] + across * dilation[1] - pad[1], 0},
                                       {height, width, inputs}, {stride[0], stride[1], 1});
      if (convolution.depthwise()) {
        sum += cast(load(seen, {0, 0, block * step}, {height, width, step}), sum.dtype()) *
               cast(load(weights, {down, across, block * step}, {step}), sum.dtype());
      } else if (depth > 0) {
        sum = mma(load(seen, {0, 0, set * depth}, {height, width, depth}),
                  load(weights[set], {tap * depth, block * step}, {depth, step}), sum);
      }
    }
    finish({image, i * height, j * width, set * per_set + block * step}, reshape(sum, {1, height, width, step}));
  }
}

}  // namespace tegula::templates
