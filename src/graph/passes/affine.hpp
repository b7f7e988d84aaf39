#pragma once

// Finds the bytes behind a dequantised tensor. See ops/quantised.hpp.

#include <optional>

#include "graph/ops/tensor.hpp"

namespace tegula::graph {

// (bytes - zero) * scale. The zero point, an i32, and the scale have the bytes' rank. An i32 has no scale.
struct Affine {
  ops::Tensor bytes, zero;
  std::optional<ops::Tensor> scale;

  // Whether all the bytes share one zero point and one scale.
  bool is_uniform() const;
  bool varies_along(int64_t axis) const;
};

std::optional<Affine> as_affine(ops::Tensor x);

// The scale, if it is one constant that is positive and normal.
std::optional<double> positive_scale(ops::Tensor scale);

}  // namespace tegula::graph
