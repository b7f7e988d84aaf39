// A network's first convolution has too few channels for a GPU to fetch or multiply one tap at a time. But in a
// channels-last image, one row of a window is a single run in memory. So the image is copied once, with its padding,
// and with spare channels that make each such run start on a 16-byte boundary. A view then shows the runs, which
// overlap, as the channels of an image under a window that is one tap wide.

#include <numeric>

#include "base/shape.hpp"
#include "graph/ops/tensor.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {
namespace {

using kernels::Convolution;
using ops::Tensor;

constexpr int64_t run_bytes = 16, longest_run = 128;

class Unfolded {
 public:
  // The image has its channels last, and the convolution has as many inputs.
  Unfolded(Tensor image, const Convolution& given) : image_(image), given_(given) {
    const int64_t in_run = run_bytes / bytes_of(image.dtype());
    pixel = tegula::round_up(given.inputs, in_run / std::gcd(given.stride[1], in_run));
    taps = tegula::round_up(given.window[1], in_run / std::gcd(pixel, in_run));
  }

  bool pays() const {
    return given_.groups == 1 && given_.lists_taps() && given_.inputs > 0 && given_.dilation[1] == 1 &&
           given_.window[1] > 1 && pixel * taps <= longest_run && is_float(image_.dtype());
  }

  // A run has fewer elements than this has inputs, if `taps` are more than the window's. The others read as 0.
  Convolution convolution() const {
    return {.inputs = taps * pixel,
            .outputs = given_.outputs,
            .window = {given_.window[0], 1},
            .stride = {given_.stride[0], 1},
            .dilation = {given_.dilation[0], 1}};
  }

  // For a result of this width.
  Tensor runs(const Dim& left_pad, const Dim& width) const {
    const int64_t stride = given_.stride[1];
    const Dim padded_width = (width + (given_.window[1] - 1) / stride) * stride;
    const Dims shape = {image_.extent(0), image_.extent(1), padded_width, pixel};
    const Tensor rows = ops::anchor(kernels::ZeroPad{}, {image_}, image_.dtype(), shape, {0, left_pad})
                            .regrouped(2, 2, {padded_width * pixel});
    return rows.with(rows.builder().unfold(rows.value(), width, given_.window[1] * pixel, stride * pixel));
  }

  int64_t pixel;  // channels, with the spare ones
  int64_t taps;   // in a row of the weights, with the spare ones

 private:
  Tensor image_;
  Convolution given_;
};

Value unfold_convolution(Builder& builder, Value node) {
  const auto& [window, groups] = node->as<attr::ConvNchw>();
  const Tensor image = Tensor(builder, node->operands[0]).moved(1, 3), weights(builder, node->operands[1]);
  const int64_t outputs = weights.extent(0).evaluate({});
  const Unfolded unfolded(image, {.groups = groups,
                                  .inputs = groups * weights.extent(1).evaluate({}),
                                  .outputs = outputs,
                                  .window = {window.sizes[0], window.sizes[1]},
                                  .stride = {window.strides[0], window.strides[1]},
                                  .dilation = {window.dilations[0], window.dilations[1]}});
  if (!unfolded.pays()) return nullptr;
  const Tensor filters = ops::anchor(kernels::ZeroPad{}, {weights.moved(1, 3)}, weights.dtype(),
                                     {outputs, window.sizes[0], unfolded.taps, unfolded.pixel}, {0, 0})
                             .reshape({1, outputs, window.sizes[0] * unfolded.taps * unfolded.pixel})
                             .moved(1, 2);
  return ops::anchor(unfolded.convolution(), {unfolded.runs(window.pads[1], node->shape[3]), filters}, node->dtype,
                     {node->shape[0], node->shape[2], node->shape[3], outputs}, {window.pads[0], 0})
      .moved(3, 1)
      .value();
}

// Decomposing a convolution may have appended channels of zeros, which need no copy of their own.
Tensor without_zero_channels(Tensor image) {
  const Value joined = image.value()->op == Op::reshape ? image.value()->operands[0] : image.value();
  const bool is_padded = joined->op == Op::concatenate && joined->operands.size() == 2 && joined->rank() > 3 &&
                         std::cmp_equal(joined->as<attr::Concatenate>().axis, joined->rank() - 1) &&
                         std::equal(joined->shape.begin(), joined->shape.begin() + 3, image.shape().begin()) &&
                         joined->shape.back() == image.extent(3) && uniform_value(joined->operands[1]) == 0;
  if (!is_padded) return image;
  const Tensor part = image.with(joined->operands[0]);
  return part.regrouped(3, part.rank() - 3, {part.extent(-1)});
}

Value unfold_weight_gradient(Builder& builder, Value node) {
  const auto& [given, pads] = node->as<attr::WeightGradient>();
  const Tensor gradient(builder, node->operands[1]);
  const Unfolded unfolded(without_zero_channels({builder, node->operands[0]}), given);
  if (!unfolded.pays()) return nullptr;
  const Convolution convolution = unfolded.convolution();
  const Value sums = builder.composite(Op::weight_gradient, attr::WeightGradient{convolution, {pads[0], 0}},
                                       {unfolded.runs(pads[1], gradient.extent(2)).value(), gradient.value()},
                                       node->dtype, {1, given.window[0] * convolution.inputs, given.outputs});
  return gradient.with(sums)
      .reshape({given.window[0], unfolded.taps, unfolded.pixel, given.outputs})
      .slice(1, 0, given.window[1])
      .slice(2, 0, given.inputs)
      .value();
}

}  // namespace

Value unfold_windows(Builder& builder, Value node) {
  if (node->op == Op::weight_gradient) return unfold_weight_gradient(builder, node);
  return node->op == Op::conv_nchw && node->rank() == 4 ? unfold_convolution(builder, node) : nullptr;
}

}  // namespace tegula::graph
