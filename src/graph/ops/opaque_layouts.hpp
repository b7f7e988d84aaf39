#pragma once

// An opaque tg::TensorLayout stands for an order of the axes: axis d of the buffer is axis order[d] of the tensor.

#include "graph/ir/layout.hpp"
#include "tegula/tensor.hpp"

namespace tegula::graph {

// Row-major if the order is empty or changes nothing.
TensorLayout opaque_layout(const Order& order);
// Empty unless the layout is one that `opaque_layout` can give.
Order order_of(TensorLayout opaque);
Dims permuted(const Dims& shape, const Order& order);

}  // namespace tegula::graph
