#pragma once

// Reading a tensor between its elements.

#include <functional>

#include "frontends/onnx/node.hpp"

namespace tegula::onnx::operators {

// The elements along one axis that make up each of some points. Both are [taps, points...].
struct Taps {
  Tensor indices, weights;
};

// An element's weight, from its distance to the point.
using Filter = std::function<Tensor(Tensor distance)>;
inline Tensor linear_filter(Tensor distance) { return maximum(1 - distance, 0); }
// Keys's cubic, with this slope at a distance of 1.
Filter cubic_filter(double slope);

// The `reach` elements on each side of each position. Some may lie outside the axis.
Taps taps_around(const Node& node, Tensor positions, const Filter& filter, const Dim& reach);
// Each brings the taps inside the axis.
Taps repeat_edges(const Node& node, const Taps& taps, const Dim& extent);
Taps zero_outside(const Node& node, const Taps& taps, const Dim& extent);

// The weighted sum of what `pick` gives for the indices: a tensor in which their axes start at `axis`.
Tensor interpolate(const Taps& taps, int64_t axis, const std::function<Tensor(Tensor indices)>& pick);
// Reads `x`, [images, channels, spatial...], with taps [taps, images, points...] along each spatial axis. It gives
// [images, channels, points...].
Tensor sample(const Node& node, Tensor x, const std::vector<Taps>& along);

}  // namespace tegula::onnx::operators
