// A short transform is one matmul. A long one is a fast Fourier transform by Cooley and Tukey's method. With a length
// of r * m, sample n1 * m + n2 and frequency k1 + r * k2:
//
//   1. m transforms of r points, over n1, give k1. Together they are a matmul.
//   2. Each result is turned by its *twiddle factor*, the angle k1 * n2 / (r * m) of a turn.
//   3. r transforms of m points, over n2, give k2. These are done in the same way.
//
// A length with no small factor becomes a convolution, by Bluestein's method, and that takes transforms of any longer
// length. Inside this file complex tensors are [..., parts, samples], so that vectors lie along the samples.

#include "graph/ops/fourier.hpp"

#include <bit>
#include <numbers>

namespace tegula::graph::ops {
namespace {

// A pass over the memory takes about as long as this many points of a matmul, so a larger radix would not pay.
constexpr int64_t greatest_radix = 32, longest_single_matmul = 64;
// Up to here a matmul is faster than Bluestein's three transforms.
constexpr int64_t longest_unfactored = 256;
// The matrix of a length that varies is made in each run, and has four times the square of this many elements.
constexpr int64_t longest_varying = 4096;

class Transformer {
 public:
  Transformer(Builder& builder, bool is_inverse) : builder_(builder), direction_(is_inverse ? 1 : -1) {}

  // [inputs, parts, outputs, result_parts]
  Tensor matrix(const Dim& points, const Dims& shape) const {
    const Tensor steps = count(shape[0]).with_rank(4) * count(shape[2]).with_rank(2);
    return cosine(steps, count(shape[1]).with_rank(3) - count(shape[3]), points);
  }

  // Of [rows, parts, length].
  Tensor fast(Tensor x) const {
    const Dim &rows = x.extent(0), &parts = x.extent(1);
    const int64_t length = x.extent(2).evaluate({});
    int64_t radix = greatest_radix;
    // Equal radices take the fewest products.
    while (length % radix != 0 || radix * radix > length) --radix;
    if (radix == 1 && length > longest_unfactored) return by_convolution(x);
    if (radix == 1 || length <= longest_single_matmul) {
      const Tensor whole = matrix(length, {length, parts, length, 2}).transpose({1, 0, 3, 2});
      return matmul(x.reshape({rows, parts * length}), whole.reshape({parts * length, 2 * length}))
          .reshape({rows, 2, length});
    }
    const int64_t rest = length / radix;
    const Tensor first =
        matrix(radix, {radix, parts, radix, 2}).transpose({2, 3, 1, 0}).reshape({2 * radix, parts * radix});
    const Tensor columns = matmul(first, x.reshape({rows, parts * radix, rest})).reshape({rows, radix, 2, rest});
    const Tensor turned = times(columns, unit(count(radix).with_rank(3) * count(rest), length));
    const Tensor results = fast(turned.reshape({rows * radix, 2, rest})).reshape({rows, radix, 2, rest});
    return results.moved(1, 3).reshape({rows, 2, length});
  }

 private:
  Tensor count(const Dim& extent) const { return {builder_, builder_.iota(extent)}; }

  // Of the angle steps / points of a turn in the transform's direction, and some more quarter turns.
  Tensor cosine(Tensor steps, Tensor quarters, const Dim& points) const {
    const Tensor quarter(builder_, builder_.known({points}, {}));
    const Tensor phase = abs(steps * (4 * direction_) + quarters * quarter) % (4 * quarter);
    // As the sine of a small angle, it is exactly 0 where it should be.
    return sin((abs(phase - 2 * quarter) - quarter).cast(f64) * (std::numbers::pi / 2) / quarter.cast(f64));
  }

  // The complex numbers of size 1 at such angles.
  Tensor unit(Tensor steps, const Dim& points) const { return cosine(steps, -count(2).with_rank(2), points); }

  // `a` may be real.
  Tensor times(Tensor a, Tensor b) const {
    if (a.extent(-2) == 1) return a * b;
    const Tensor times_i = b.reversed(-2) * (2 * count(2).with_rank(2) - 1).cast(f64);
    return fma(a.slice(-2, 1, 1), times_i, a.slice(-2, 0, 1) * b);
  }

  // n * k is (n^2 + k^2 - (k - n)^2) / 2, so the sum over n is a convolution with a *chirp*, whose angles are squares.
  Tensor by_convolution(Tensor x) const {
    const int64_t length = x.extent(2).evaluate({});
    const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * length - 1));
    const Transformer reverse(builder_, direction_ < 0);
    const Tensor chirp = unit(count(length) * count(length), 2 * length);
    const Tensor distance = minimum(count(padded), double(padded) - count(padded));
    const Tensor filter = fast(reverse.unit(distance * distance, 2 * length).reshape({1, 2, padded})) / double(padded);
    const Tensor sums = reverse.fast(times(fast(times(x, chirp).pad(2, 0, padded - length)), filter));
    return times(sums.slice(2, 0, length), chirp);
  }

  Builder& builder_;
  double direction_;
};

}  // namespace

Tensor fourier_transform(Tensor x, const FourierTransform& wanted) {
  const auto& [length, is_inverse, outputs, result_parts] = wanted;
  const Transformer transformer(x.builder(), is_inverse);
  const Dim &inputs = x.extent(-2), &parts = x.extent(-1);
  if (length.constant() > longest_single_matmul && parts.is_constant()) {
    const Dims leading(x.shape().begin(), x.shape().end() - 2);
    const Tensor rows = x.reshape({product(leading), inputs, parts}).moved(2, 1).pad(2, 0, length - inputs);
    const Tensor results = transformer.fast(rows).slice(1, 0, result_parts).slice(2, 0, outputs);
    return results.moved(1, 2).regrouped(0, 1, leading);
  }
  x.builder().require(less(length, longest_varying + 1),
                      fmt::format("at most {} points, unless the model fixes their number", longest_varying));
  const Tensor matrix = transformer.matrix(length, {inputs, parts, outputs, result_parts});
  return matmul(x.regrouped(-2, 2, {inputs * parts}), matrix.reshape({inputs * parts, outputs * result_parts}))
      .regrouped(-1, 1, {outputs, result_parts});
}

}  // namespace tegula::graph::ops
