#pragma once

// What several families of operators are built from, by the file that defines it.

#include <limits>

#include "frontends/onnx/node.hpp"
#include "graph/ops/normalisations.hpp"

namespace tegula::onnx::operators {

inline constexpr double infinity = std::numeric_limits<double>::infinity();

// ---- activations.cpp

// log(1 + x), without the cancellation near 0.
Tensor log_of_one_plus(Tensor x);
Tensor gelu_by_tanh(Tensor x);
Tensor hard_sigmoid(Tensor x, double alpha, double beta);

// ---- indexing.cpp

// An input of signed integers, as i64.
Tensor indices_of(Node& node, size_t index);
// Each element's position along its own axis, for the first axes of a shape.
std::vector<Tensor> own_positions(const Node& node, const Dims& shape, size_t axes);
// Indexes each of the leading axes with a tensor of its own. These broadcast, and replace those axes in the result.
Tensor gather_points(const Node& node, Tensor data, const std::vector<Tensor>& coordinates);
// The reverse. `updates` has the shape that `gather_points` would give.
Tensor scatter_points(const Node& node, Tensor data, const std::vector<Tensor>& coordinates, Tensor updates,
                      std::optional<Reduction> reduction = {});
// The coordinates of points that lie where `indices` do, but for the axis along which they give the position.
std::vector<Tensor> points_along(const Node& node, Tensor data, Tensor indices, int64_t axis);
// The coordinates that lie along the last axis of `indices`, after those of the batch axes.
std::vector<Tensor> listed_points(Node& node, Tensor data, Tensor indices, size_t batch_axes);

// ---- sources.cpp

// An integer as a scalar of this type.
inline Tensor number_of(const Node& node, const Dim& value, DType type) { return node.index(value).cast(type); }
// An input that must be one integer, on which a shape depends.
Dim single_dim(Node& node, size_t index, std::string_view name);

}  // namespace tegula::onnx::operators
