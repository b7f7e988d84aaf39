#pragma once

// Ops that pick, place or repeat some of a tensor's elements.

#include "graph/ops/tensor.hpp"

namespace tegula::graph::ops {

// ---- Points. Each has an i64 coordinate for some neighbouring axes. As for Tensor::gather, a negative one counts from
// the end, and one out of range is a fault.

// Each element's position along its own axis, for the first axes of a shape.
std::vector<Tensor> own_positions(Builder& builder, const Dims& shape, size_t axes);
// The coordinates of points that lie where `indices` do, but for the axis along which they give the position.
std::vector<Tensor> points_along(Tensor data, Tensor indices, int64_t axis);
// Indexes each axis from the `first` on with a tensor of its own. These broadcast, and replace those axes in the
// result.
Tensor gather_points(Tensor data, const std::vector<Tensor>& coordinates, int64_t first = 0);
// The reverse. `updates` has the shape that `gather_points` would give.
Tensor scatter_points(Tensor data, const std::vector<Tensor>& coordinates, Tensor updates,
                      std::optional<Reduction> reduction = {}, int64_t first = 0);

// ---- Others

// Front ends write "to the end" as an integer that no extent can reach.
inline constexpr int64_t unreachable = Dim::symbol_limit;
// A bound of a slice, counted from the start of the axis and clamped to [low, high].
Dim clamped_bound(const Dim& bound, const Dim& extent, const Dim& low, const Dim& high);

// Pads one axis with copies of its own elements. `mode` is "edge", "reflect" or "wrap". Negative amounts crop first.
Tensor pad_with_copies(Tensor x, int64_t axis, const Dim& before, const Dim& after, std::string_view mode);
// NumPy's `tile`, with a count for each axis.
Tensor tiled(Tensor x, const Dims& repeats);
// NumPy's `triu` or `tril`. `diagonal` is an i64 scalar.
Tensor triangle(Tensor x, Tensor diagonal, bool is_upper);

}  // namespace tegula::graph::ops
