#pragma once

#include "graph/ops/tensor.hpp"

namespace tegula::graph::ops {

struct FourierTransform {
  Dim length;
  bool is_inverse = false;  // this only turns the other way: the caller divides by the length
  Dim outputs;              // the first so many are made
  Dim parts = 2;            // of each: 1 leaves out the imaginary one
};

// Of `x`, f64 [..., samples, 1 or 2], whose last axis has the real and any imaginary part. Samples that it lacks of the
// length are zeros.
Tensor fourier_transform(Tensor x, const FourierTransform& wanted);

}  // namespace tegula::graph::ops
