// The weight gradient of a 3 x 3 convolution by Winograd's method: a batch of matmuls of the patches' transforms, with
// a quarter of the multiplications. Patches that the method must leave out are summed directly.

#include <algorithm>

#include "graph/ops/tensor.hpp"
#include "graph/passes/rules.hpp"
#include "kernels/conv/weight_gradient.hpp"
#include "kernels/conv/winograd_points.hpp"

namespace tegula::graph {
namespace {

using ops::Tensor;

bool suits_winograd(const kernels::Convolution& convolution, Value gradient) {
  // Fewer would not repay the transforms of the patches, or that of the sums.
  constexpr double fewest_channels = 32, shortest_side = 6, fewest_pixels = 384;
  const Dims& shape = gradient->shape;
  const kernels::Convolution eligible{.inputs = convolution.inputs, .outputs = convolution.outputs, .window = {3, 3}};
  return gradient->dtype == f32 && convolution == eligible &&
         double(std::min(convolution.inputs, convolution.outputs)) >= fewest_channels &&
         std::min(shape[1].estimate(), shape[2].estimate()) >= shortest_side &&
         product(std::span(shape).first(3)).estimate() >= fewest_pixels;
}

Tensor by_winograd(Value node, Tensor x, Tensor gradient) {
  using kernels::patch_points, kernels::patch_side;
  constexpr int64_t taps = kernels::winograd_taps;
  Builder& builder = x.builder();
  const Dim &inputs = x.extent(3), &outputs = gradient.extent(3);
  const Dims& pads = node->as<attr::WeightGradient>().pads;
  const Dims patches = {x.extent(0), ceil_div(gradient.extent(1), patch_side),
                        ceil_div(gradient.extent(2), patch_side)};
  const auto points_of = [&](const Dim& channels) {
    return Dims{patch_points, patches[0], patches[1], patches[2], channels};
  };
  const Tensor flags = ops::anchor(
      kernels::PatchTransform{},
      {x.blank(boolean, patches), x, gradient, x.blank(f32, points_of(inputs)), x.blank(f32, points_of(outputs))},
      boolean, patches, pads);
  const Dims list = {product(patches)};
  const Tensor sums =
      matmul(flags.side_result(1).regrouped(1, 3, list).moved(1, 2), flags.side_result(0).regrouped(1, 3, list));
  // They are made in the order in which frameworks keep them: outputs, inputs, taps.
  const Dims shape = {outputs, inputs, taps};
  const Tensor of_flagged =
      ops::anchor(kernels::FlaggedPatches{}, {x.blank(f32, shape), x, gradient, flags.reshape(list)}, f32, shape, pads);
  const Buffer filter(kernels::winograd_filter_matrix(patch_side), {patch_points, taps});
  const Tensor of_others =
      matmul(sums.regrouped(1, 2, {outputs * inputs}).moved(0, 1), x.with(builder.constant(filter))).reshape(shape);
  return (of_others + of_flagged).transpose({2, 1, 0}).reshape(node->shape);
}

}  // namespace

Value winograd_weight_gradients(Builder& builder, Value node) {
  if (node->op != Op::weight_gradient ||
      !suits_winograd(node->as<attr::WeightGradient>().convolution, node->operands[1]))
    return nullptr;
  builder.allow_tf32(false);  // the transforms would magnify its rounding
  return by_winograd(node, {builder, node->operands[0]}, {builder, node->operands[1]}).value();
}

}  // namespace tegula::graph
