// A channels-last convolution has a lane of a vector for each output of a group, or if it is depthwise for each
// channel. With only a few of those, most lanes are idle, and it pays to put the vectors along the image's rows.

#include "graph/passes/rules.hpp"
#include "kernels/summation.hpp"

namespace tegula::graph {
namespace {

using kernels::PlanarConvolution;

constexpr int64_t narrowest_image = 12;
// So many channels fill the vectors of most processors.
constexpr int64_t channels_in_vector = 8;

bool suits_planes(const kernels::Convolution& convolution) {
  const int64_t inputs = convolution.inputs / convolution.groups, outputs = convolution.outputs / convolution.groups;
  const int64_t taps = convolution.window[0] * convolution.window[1];
  // The channels-last kernel keeps the sums of a larger window in memory.
  const bool fills_vectors =
      convolution.depthwise() && taps <= kernels::unrolled_depthwise_taps &&
      (convolution.outputs % channels_in_vector == 0 || convolution.outputs > 2 * channels_in_vector);
  return !fills_vectors && taps > 1 && convolution.stride[1] == 1 && inputs > 0 && outputs > 0 &&
         outputs <= PlanarConvolution::most_outputs && inputs <= PlanarConvolution::most_inputs &&
         std::max(convolution.reach(0), convolution.stride[0]) <= PlanarConvolution::tallest_window &&
         inputs * convolution.window[0] * convolution.reach(1) <= kernels::longest_window_sum;
}

}  // namespace

Value convolve_planes(Builder& builder, Value node) {
  if (node->op != Op::conv_nchw || node->operands[0]->dtype != f32 || node->shape.back().estimate() < narrowest_image)
    return nullptr;
  const auto& [window, groups] = node->as<attr::ConvNchw>();
  std::vector<WindowAxis> axes = axes_of(window, std::span(node->shape).subspan(2));
  ops::Tensor x(builder, node->operands[0]);
  if (axes.size() == 1) {
    axes.insert(axes.begin(), WindowAxis{.extent = 1});
    x = x.regrouped(2, 0, {1});
  }
  const ops::Tensor weights(builder, node->operands[1]);
  const int64_t outputs = weights.extent(0).evaluate({}), inputs = weights.extent(1).evaluate({});
  const int64_t height = axes[0].fixed_size(), width = axes[1].fixed_size();
  const kernels::Convolution convolution{groups,
                                         groups * inputs,
                                         outputs,
                                         {height, width},
                                         {axes[0].stride, axes[1].stride},
                                         {axes[0].dilation, axes[1].dilation}};
  if (!suits_planes(convolution)) return nullptr;
  const ops::Tensor taps = weights.reshape({groups, outputs / groups, inputs, height, width})
                               .transpose({0, 2, 4, 1, 3})
                               .reshape({groups, inputs, width, outputs / groups * height});
  return ops::anchor(PlanarConvolution{convolution}, {x, taps}, f32,
                     {x.extent(0), outputs, axes[0].extent, axes[1].extent}, {axes[0].pad, axes[1].pad})
      .value();
}

}  // namespace tegula::graph
