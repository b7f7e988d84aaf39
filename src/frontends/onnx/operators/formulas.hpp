#pragma once

// What several families of operators are built from, by the file that defines it.

#include "frontends/onnx/node.hpp"
#include "graph/ops/indexing.hpp"
#include "graph/ops/maths.hpp"
#include "graph/ops/normalisations.hpp"

namespace tegula::onnx::operators {

using graph::ops::own_positions;

// ---- activations.cpp

Tensor hard_sigmoid(Tensor x, double alpha, double beta);

// ---- indexing.cpp

// An input of signed integers, as i64.
Tensor indices_of(Node& node, size_t index);
// The coordinates that lie along the last axis of `indices`, after those of the batch axes.
std::vector<Tensor> listed_points(Node& node, Tensor data, Tensor indices, size_t batch_axes);

// ---- sources.cpp

// An integer as a scalar of this type.
inline Tensor number_of(const Node& node, const Dim& value, DType type) { return node.index(value).cast(type); }
// An input that must be one integer, on which a shape depends.
Dim single_dim(Node& node, size_t index, std::string_view name);

}  // namespace tegula::onnx::operators
