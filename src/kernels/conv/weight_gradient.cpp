#include "kernels/conv/weight_gradient.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/dtype.hpp"
#include "base/shape.hpp"
#include "kernels/conv/winograd_points.hpp"
#include "kernels/conv/winograd_ranges.hpp"
#include "kernels/gpu_cost.hpp"
#include "kernels/summation.hpp"

namespace tegula::kernels {
namespace {

constexpr int64_t patch_pixels = 128;
constexpr int64_t varying_side = 8;
constexpr int64_t enough_tasks = 32;
constexpr int64_t depthwise_gradient_channels = 16;

// What a task covers. Only a processor's caches have room for much.
struct TaskExtents {
  int64_t taps, inputs, outputs;
  int64_t height, width;
};

TaskExtents task_extents(const WeightGradient& plan, bool is_roomy) {
  const Convolution& convolution = plan.convolution;
  const int64_t taps = convolution.window[0] * convolution.window[1];
  const int64_t height = is_roomy ? plan.height : 4, width = is_roomy ? plan.width : varying_side;
  if (convolution.depthwise())
    return {is_roomy ? even_share(taps, 9) : 1, 1, std::min(convolution.outputs, depthwise_gradient_channels), height,
            width};
  const int64_t inputs = even_share(convolution.inputs / convolution.groups, is_roomy ? 64 : 32);
  const int64_t outputs = std::min(convolution.outputs / convolution.groups, is_roomy ? 2 * usual_columns : 32);
  return {is_roomy ? even_share(taps, std::min<int64_t>(576 / inputs, 64)) : 1, inputs, std::max<int64_t>(outputs, 1),
          height, width};
}

// Tensor cores take 64 pixels at a time. Taps with few channels share each load of the gradient.
TaskExtents for_tensor_cores(const WeightGradient& plan) {
  constexpr int64_t most_sums = 128 * 128;
  const Convolution& convolution = plan.convolution;
  const auto side = [&](int64_t channels) { return covering(channels / convolution.groups, 16, 128); };
  const int64_t inputs = side(convolution.inputs), outputs = side(convolution.outputs);
  int64_t taps = std::min<int64_t>(most_sums / (inputs * outputs), 8);
  while (convolution.window[0] * convolution.window[1] % taps != 0) --taps;
  if (plan.images == 0) return {taps, inputs, outputs, varying_side, varying_side};
  return {taps, inputs, outputs, plan.height, plan.width};
}

int64_t tasks_in_part(const Convolution& convolution, const TaskExtents& block) {
  const int64_t groups = convolution.depthwise() ? 1 : convolution.groups;
  return std::max<int64_t>(groups * ceil_div(convolution.window[0] * convolution.window[1], block.taps) *
                               ceil_div(convolution.inputs / convolution.groups, block.inputs) *
                               ceil_div(convolution.outputs / groups, block.outputs),
                           1);
}

// Where a task's sums lie among all the weights'.
struct Corner {
  Tile part, group, first_tap, input, output;
};

void sum_on_tensor_cores(const WeightGradient& plan, const TaskExtents& block, const Invocation& call,
                         const Corner& at) {
  const View &sums = call.operands[0], &x = call.operands[1], &gradients = call.operands[2];
  const auto& [groups, all_inputs, all_outputs, window, stride, dilation, winograd] = plan.convolution;
  const int64_t images = std::max<int64_t>(plan.images, 1), pixels = images * block.height * block.width;
  const int64_t inputs = all_inputs / groups;
  const Tile down = tiles_over(gradients.extent(1), block.height),
             across = tiles_over(gradients.extent(2), block.width);
  const Tile patches = tiles_over(x.extent(0), images) * down * across, parts = sums.extent(0);
  // A warpgroup wants 64 rows.
  const bool is_turned = block.inputs < block.outputs && block.inputs < 64;
  std::vector<Tile> totals;
  for (int64_t tap = 0; tap < block.taps; ++tap)
    totals.push_back(zeros(is_turned ? Shape{block.outputs, block.inputs} : Shape{block.inputs, block.outputs}, f32));
  for (const Tile& patch : range(patches * at.part / parts, patches * (at.part + 1) / parts)) {
    const Tile image = patch / (down * across) * images;
    const Tile row = patch / across % down * block.height, column = patch % across * block.width;
    const auto matrix = [&](const View& view, const At& first, int64_t channels) {
      return reshape(load(view, first, {images, block.height, block.width, channels}), {pixels, channels});
    };
    const Tile gradient =
        matrix(gradients, {image, row, column, at.group * (all_outputs / groups) + at.output}, block.outputs);
    // What lies under no pixel of the gradient must read as 0, since it may be NaN.
    const At extents = {images, plan.images != 0 ? Tile(block.height) : gradients.extent(1) - row,
                        plan.images != 0 ? Tile(block.width) : gradients.extent(2) - column, block.inputs};
    for (int64_t tap = 0; tap < block.taps; ++tap) {
      const Tile number = at.first_tap + tap;
      const At first = {image, row * stride[0] - call.pad[0] + number / window[1] * dilation[0],
                        column * stride[1] - call.pad[1] + number % window[1] * dilation[1],
                        at.group * inputs + at.input};
      const Tile under = matrix(x.slice(first, extents, {1, stride[0], stride[1], 1}), At(4, int64_t{0}), block.inputs);
      totals[tap] =
          is_turned ? mma(transpose(gradient), under, totals[tap]) : mma(transpose(under), gradient, totals[tap]);
    }
  }
  for (int64_t tap = 0; tap < block.taps && inputs > 0; ++tap)
    store(sums[at.part][at.group].split(0, inputs), {at.first_tap + tap, at.input, at.output},
          is_turned ? transpose(totals[tap]) : totals[tap]);
}

// One patch of the gradient, and the inputs under it.
struct GradientPatch {
  const Convolution& convolution;
  const TaskExtents& block;
  View image, gradients;
  Tile row, column, top, left;

  // As a view, so that what lies under no pixel of the gradient reads as 0.
  View tap(const Tile& number) const {
    const auto &stride = convolution.stride, &dilation = convolution.dilation;
    return image.slice(
        {top + number / convolution.window[1] * dilation[0], left + number % convolution.window[1] * dilation[1], 0},
        {gradients.extent(0) - row, gradients.extent(1) - column, image.extent(2)}, {stride[0], stride[1], 1});
  }
  Tile gradient(const Tile& channel) const {
    return load(gradients, {row, column, channel}, {block.height, block.width, block.outputs});
  }
};

using EachPatch = std::function<void(const std::function<void(const GradientPatch&)>&)>;

void depthwise_sums(const TaskExtents& block, const EachPatch& each_patch, const Tile& first_tap, const Tile& channel,
                    const View& sums) {
  const Shape tile = {block.height, block.width, block.outputs};
  std::vector<Tile> totals(block.taps, zeros({block.outputs}, sums.dtype()));
  each_patch([&](const GradientPatch& patch) {
    const Tile gradient = cast(patch.gradient(channel), sums.dtype());
    for (int64_t tap = 0; tap < block.taps; ++tap) {
      const Tile pixels = cast(load(patch.tap(first_tap + tap), {0, 0, channel}, tile), sums.dtype());
      totals[tap] += sum(sum(pixels * gradient, 0), 0);
    }
  });
  for (int64_t tap = 0; tap < block.taps; ++tap)
    store(sums, {(first_tap + tap) / sums.extent(1), (first_tap + tap) % sums.extent(1), channel}, totals[tap]);
}

// [taps, inputs, pixels]
Tile listed_inputs(const GradientPatch& patch, const Tile& first_tap, const Tile& channel) {
  const TaskExtents& block = patch.block;
  const auto turned = [&](const Tile& tap) {
    return load(patch.tap(tap).permute({2, 0, 1}), {channel, 0, 0}, {block.inputs, block.height, block.width});
  };
  const Shape shape = {block.taps, block.inputs, block.height * block.width};
  if (block.taps == 1) return reshape(turned(first_tap), shape);
  const Scratch list(shape, patch.image.dtype(), Space::cluster);
  for (const Tile& tap : range(block.taps))
    store(list, {tap, 0, 0}, reshape(turned(first_tap + tap), {shape[1], shape[2]}));
  return load(list, {0, 0, 0}, shape);
}

// A processor then keeps a patch in registers.
int64_t channels_at_once() { return (target().kind == DeviceKind::gpu ? 8 : 1) * transformed_channels; }

// From `side` x `side` pixels of the image to `points`, [points, channels].
void transform_patch(const View& image, const Tile& top, const Tile& left, int64_t side,
                     Line (*transformed)(const Line&), const View& points, int64_t channels) {
  constexpr int64_t span = patch_side + 2;
  const int64_t step = channels_at_once();
  for (const Tile& channel : range(0, channels, step)) {
    std::vector<Line> halfway;
    for (int64_t j = 0; j < side; ++j)
      halfway.push_back(
          transformed(line_of(side, [&](int64_t i) { return load(image, {top + i, left + j, channel}, {step}); })));
    for (int64_t i = 0; i < span; ++i) {
      const Line made = transformed(line_of(side, [&](int64_t j) { return halfway[j][i]; }));
      for (int64_t j = 0; j < span; ++j) store(points, {i * span + j, channel}, made[j]);
    }
  }
}

}  // namespace

WeightGradient WeightGradient::of(const Convolution& convolution, std::optional<int64_t> height,
                                  std::optional<int64_t> width) {
  WeightGradient plan{.convolution = convolution};
  plan.width = width ? even_share(*width, patch_pixels) : height == 1 ? varying_side * varying_side : varying_side;
  plan.height = height ? even_share(*height, 2 * patch_pixels / plan.width) : varying_side;
  return plan;
}

int64_t WeightGradient::most_parts() const {
  return ceil_div(enough_tasks, tasks_in_part(convolution, task_extents(*this, true)));
}

int64_t WeightGradient::most_parts_on_gpu() const {
  constexpr int64_t two_for_each_processor = 264, for_depthwise = 2048;
  if (convolution.depthwise()) return ceil_div(for_depthwise, tasks_in_part(convolution, task_extents(*this, false)));
  return std::max<int64_t>(two_for_each_processor / tasks_in_part(convolution, for_tensor_cores(*this)), 1);
}

WeightGradient WeightGradient::across_images(const Shape& gradient) const {
  WeightGradient plan{convolution, std::gcd(gradient[1], varying_side), std::gcd(gradient[2], varying_side)};
  plan.images = varying_side * varying_side / (plan.height * plan.width);
  const int64_t within_images = gradient[0] * round_up(gradient[1], varying_side) * round_up(gradient[2], varying_side);
  return round_up(gradient[0], plan.images) * gradient[1] * gradient[2] <= within_images ? plan : *this;
}

Shape WeightGradient::tile(const Problem& problem) {
  Shape part = extents_of(problem.result);
  part[0] = 1;
  return part;
}

void WeightGradient::trace(const Shape& /*tile*/, const Invocation& call) const {
  const View &sums = call.operands[0], &x = call.operands[1], &gradients = call.operands[2];
  const bool has_tensor_cores = target().kind == DeviceKind::gpu && target().has_matrix_unit(x.dtype()) &&
                                is_float(x.dtype()) && !convolution.depthwise();
  const TaskExtents block =
      has_tensor_cores ? for_tensor_cores(*this) : task_extents(*this, target().kind == DeviceKind::cpu);
  const int64_t groups = convolution.depthwise() ? 1 : convolution.groups;
  const int64_t taps = convolution.window[0] * convolution.window[1];
  const int64_t inputs = convolution.inputs / convolution.groups, outputs = convolution.outputs / groups;
  const Tile down = tiles_over(gradients.extent(1), block.height),
             across = tiles_over(gradients.extent(2), block.width);
  const Tile patches = x.extent(0) * down * across, parts = sums.extent(0);
  for (const auto& task : tasks({parts, groups, ceil_div(outputs, block.outputs), ceil_div(inputs, block.inputs),
                                 ceil_div(taps, block.taps)})) {
    const Tile &part = task[0], &group = task[1];
    const Tile output = task[2] * block.outputs, input = task[3] * block.inputs, first_tap = task[4] * block.taps;
    if (has_tensor_cores) {
      sum_on_tensor_cores(*this, block, call, {part, group, first_tap, input, output});
      continue;
    }
    const EachPatch each_patch = [&](const auto& visit) {
      for (const Tile& patch : range(patches * part / parts, patches * (part + 1) / parts)) {
        const Tile image = patch / (down * across);
        const Tile row = patch / across % down * block.height, column = patch % across * block.width;
        visit({convolution, block, x[image], gradients[image], row, column, row * convolution.stride[0] - call.pad[0],
               column * convolution.stride[1] - call.pad[1]});
      }
    };
    if (convolution.depthwise()) {
      depthwise_sums(block, each_patch, first_tap, output, sums[part]);
      continue;
    }
    const int64_t pixels = block.height * block.width;
    Tile total = zeros({block.taps, block.inputs, block.outputs}, sums.dtype());
    each_patch([&](const GradientPatch& patch) {
      total = mma(listed_inputs(patch, first_tap, group * inputs + input),
                  reshape(patch.gradient(group * outputs + output), {pixels, block.outputs}), total);
    });
    if (inputs > 0) store(sums[part][group].split(0, inputs), {first_tap, input, output}, total);
  }
}

Shape PatchTransform::tile(const Problem& /*problem*/) { return {1, 1, 1}; }

void PatchTransform::trace(const Shape& /*tile*/, const Invocation& call) {
  const View &flags = call.operands[0], &x = call.operands[1], &gradients = call.operands[2];
  const View &input_points = call.operands[3], &gradient_points = call.operands[4];
  constexpr int64_t span = patch_side + 2;
  const int64_t inputs = x.pin(-1), outputs = gradients.pin(-1), step = channels_at_once();
  for (const auto& task : tasks({flags.extent(0), flags.extent(1), flags.extent(2)})) {
    const Tile &image = task[0], row = task[1] * patch_side, column = task[2] * patch_side;
    const Tile top = row - call.pad[0], left = column - call.pad[1];
    const Tile pixels = pixel_magnitudes(x[image], top, left, inputs, {span, span, step});
    const Tile weights = pixel_magnitudes(gradients[image], row, column, outputs, {patch_side, patch_side, step});
    const Tile exists =
        reshape(valid(gradients, {image, row, column, 0}, {patch_side, patch_side, 1}), {patch_side, patch_side});
    const Tile is_even = has_even_windows(pixels, exists) & has_even_taps(pixels, weights);
    store(flags, {image, task[1], task[2]}, !is_even);
    // Above the image, a patch reads as zeros.
    const auto unless_flagged = [&](const Tile& first_row) { return select(is_even, first_row, -span); };
    const auto own = [&](const View& points) { return points.permute({1, 2, 3, 0, 4})[image][task[1]][task[2]]; };
    transform_patch(x[image], unless_flagged(top), left, span, transformed_inputs, own(input_points), inputs);
    transform_patch(gradients[image], unless_flagged(row), column, patch_side, transformed_gradients,
                    own(gradient_points), outputs);
  }
}

Shape FlaggedPatches::tile(const Problem& problem) { return extents_of(problem.result); }

void FlaggedPatches::trace(const Shape& /*tile*/, const Invocation& call) {
  const View &sums = call.operands[0], &x = call.operands[1], &gradients = call.operands[2], &flags = call.operands[3];
  const Convolution convolution{.window = {3, 3}};
  const bool is_roomy = target().kind == DeviceKind::cpu;
  const TaskExtents block{winograd_taps, is_roomy ? 32 : 4, is_roomy ? usual_columns : 32, patch_side, patch_side};
  constexpr int64_t pixels = patch_side * patch_side, flags_at_once = terms_in_block / pixels;
  const Tile down = tiles_over(gradients.extent(1), patch_side), across = tiles_over(gradients.extent(2), patch_side);
  const auto is_any_flagged = [&](const Tile& first) { return max(load(flags, {first}, {flags_at_once}), 0); };
  const auto add_patch = [&](const Tile& number, const Tile& output, const Tile& input, Tile& sum) {
    const Tile image = number / (down * across);
    const Tile row = number / across % down * patch_side, column = number % across * patch_side;
    const GradientPatch patch{convolution, block,  x[image],          gradients[image],
                              row,         column, row - call.pad[0], column - call.pad[1]};
    sum = mma(listed_inputs(patch, int64_t{0}, input), reshape(patch.gradient(output), {pixels, block.outputs}), sum);
  };
  const auto sum_of_flagged = [&](const Tile& output, const Tile& input) {
    const Tile none = zeros({block.taps, block.inputs, block.outputs}, f32);
    CompensatedSum blocks(none);
    for (const Tile& first : range(0, flags.extent(0), flags_at_once))
      when(is_any_flagged(first), [&] {
        Tile sum = none;
        for (const Tile& number : range(first, first + flags_at_once))
          when(flags(number), [&] { add_patch(number, output, input, sum); });
        blocks.add(sum);
      });
    return blocks.total();
  };
  for (const auto& task : tiles(sums, {block.outputs, block.inputs, block.taps})) {
    Tile has_work = false;
    for (const Tile& first : range(0, flags.extent(0), flags_at_once)) has_work |= is_any_flagged(first);
    when(has_work, [&] {
      store(sums.permute({2, 1, 0}), {0, task[1], task[0]}, sum_of_flagged(task[0], task[1]));
    }).otherwise([&] { store(sums, {task[0], task[1], 0}, zeros({block.outputs, block.inputs, block.taps}, f32)); });
  }
}

}  // namespace tegula::kernels
