// Fourier transforms, and the windows and filters that go with them.

#include <numbers>

#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/formulas.hpp"
#include "graph/ops/fourier.hpp"

namespace tegula::onnx::operators {
namespace {

constexpr double turn = 2 * std::numbers::pi;

DType output_type(const Node& node) { return element_type(node.integer("output_datatype", 1)); }

// A sum of cosines whose frequencies are 0, 1, 2...
Tensor cosine_window(Node& node, std::initializer_list<double> amplitudes) {
  const Dim size = single_dim(node, 0, "size");
  const Tensor period = number_of(node, node.flag("periodic", true) ? size : size - 1, f64);
  const Tensor angles = node.iota(size).cast(f64) * turn / period;
  Tensor sum = angles.number(0);
  for (double frequency = 0; const double amplitude : amplitudes) sum = sum + amplitude * cos(angles * frequency++);
  return sum.cast(output_type(node));
}

// Of `x`, [..., samples, 1 or 2], which is cut or padded to the wanted length. The inverse of one side is real.
Tensor transform(Node& node, Tensor x, const Dim& length, bool is_inverse, bool is_one_sided) {
  node.graph.require(less(0, length), "a positive length, not " + length.text());
  const Dim& parts = x.extent(-1);
  node.graph.require(minimum(less(0, parts), less(parts, 3)), "a last extent of 1 or 2, not " + parts.text());
  const Dim side = is_one_sided ? floor_div(length, 2) + 1 : length;
  const Dim inputs = minimum(x.extent(-2), is_inverse ? side : length);
  const bool is_real = is_inverse && is_one_sided;
  // Sums in f32 would leave noise where the result is 0.
  Tensor samples = x.slice(-2, 0, inputs).cast(f64);
  // A frequency also stands for its mirror image, unless it is its own.
  if (is_real)
    samples = samples * select(equal(2 * node.iota(inputs) % node.index(length), 0), samples.number(1), 2).with_rank(2);
  const Tensor sums =
      graph::ops::fourier_transform(samples, {length, is_inverse, is_inverse ? length : side, is_real ? 1 : 2});
  return (is_inverse ? sums / number_of(node, length, f64) : sums).cast(x.dtype());
}

}  // namespace

Results HannWindow(Node& node) { return cosine_window(node, {0.5, -0.5}); }
Results HammingWindow(Node& node) { return cosine_window(node, {25.0 / 46, -21.0 / 46}); }
Results BlackmanWindow(Node& node) { return cosine_window(node, {0.42, -0.5, 0.08}); }

Results DFT(Node& node) {
  const Tensor x = node.input(0);
  const Integers axes = node.optional_input(2) ? node.axes(2, "axis", x.rank())
                                               : Integers{node.integer("axis", node.opset < 20 ? 1 : -2)};
  expect(axes.size() == 1 && x.axis(axes[0]) + 1 < x.rank(), "it needs one axis, which is not the last");
  const bool is_inverse = node.flag("inverse"), is_one_sided = node.flag("onesided");
  const Dim& given = x.extent(axes[0]);
  const Dim usual = is_inverse && is_one_sided ? 2 * (given - 1) : given;
  const Dim length = node.optional_input(1) ? single_dim(node, 1, "dft_length") : usual;
  return transform(node, x.moved(axes[0], -2), length, is_inverse, is_one_sided).moved(-2, axes[0]);
}

Results STFT(Node& node) {
  const Tensor x = node.input(0).rank() == 2 ? node.input(0).with_rank(3) : node.input(0);
  expect(x.rank() == 3, "the signal must have rank 3, not {}", x.rank());
  const std::optional<Tensor> window = node.optional_input(2);
  const Dim step = single_dim(node, 1, "frame_step");
  const Dim length = node.optional_input(3) ? single_dim(node, 3, "frame_length")
                     : window               ? window->extent(0)
                                            : x.extent(1);
  node.graph.require(minimum(less(0, step), 1 - less(x.extent(1), length)), "a positive step, and a frame that fits");
  const Tensor starts = node.iota(floor_div(x.extent(1) - length, step) + 1) * node.index(step);
  // In f64 the products with the window are exact. Rounded ones can cancel, and so make a bin exactly 0 where the true
  // transform is only small. A vocoder that takes the phase as atan(imaginary / real) would then give NaN.
  Tensor frames = x.gather(starts.with_rank(2) + node.iota(length), 1).cast(f64);
  if (window) frames = frames * shaped(*window, {length}, "the window").cast(f64).with_rank(2);
  return transform(node, frames, length, false, node.flag("onesided", true)).cast(x.dtype());
}

// Triangles whose corners are evenly spaced in the logarithm of 700 + the frequency, and rounded down to bins.
Results MelWeightMatrix(Node& node) {
  const Dim filters = single_dim(node, 0, "num_mel_bins"), length = single_dim(node, 1, "dft_length");
  const Tensor low = log(1 + node.scalar_input(3).cast(f64) / 700),
               high = log(1 + node.scalar_input(4).cast(f64) / 700);
  const Tensor pitches = node.iota(filters + 2).cast(f64) * ((high - low) / number_of(node, filters + 2, f64)) + low;
  const Tensor corners =
      floor(number_of(node, length + 1, f64) * 700 * (exp(pitches) - 1) / node.scalar_input(2).cast(f64));
  const Tensor left = corners.slice(0, 0, filters), peak = corners.slice(0, 1, filters),
               right = corners.slice(0, 2, filters);
  const Tensor bin = node.iota(floor_div(length, 2) + 1).cast(f64).with_rank(2);
  const Tensor slope = select(bin < peak, (bin - left) / (peak - left), (right - bin) / (right - peak));
  return select(equal(bin, peak), 1, maximum(slope, 0)).cast(output_type(node));
}

}  // namespace tegula::onnx::operators
