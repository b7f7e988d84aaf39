#pragma once

// Where a tensor's elements lie in its storage. A view is just another layout of the same storage.

#include <optional>
#include <vector>

#include "graph/ir/graph.hpp"

namespace tegula::graph {

// Axes, from the outermost in memory to the innermost.
using Order = std::vector<int64_t>;

Order row_major(size_t rank);
Order inverse(const Order& order);

// Offset and strides count elements. An axis whose extent is the constant 1 has the stride 0, so that equal layouts
// compare equal.
struct Layout {
  Dims shape;
  Dims strides;
  Dim offset = 0;

  static Layout dense(const Dims& shape) { return dense(shape, row_major(shape.size())); }
  static Layout dense(const Dims& shape, const Order& order);

  // Row-major if there are no strides.
  static Layout strided(const Dims& shape, const Dims& strides);

  size_t rank() const { return shape.size(); }
  bool is_dense() const { return strides == dense(shape).strides; }
  // The offsets of its lowest element, and of the one past its highest.
  std::pair<Dim, Dim> span() const;
  // Axes with the stride 0 keep their places.
  Order order() const;

  Layout transposed(const Order& axes) const;
  // Nothing if no strides can express it.
  std::optional<Layout> reshaped(const Dims& new_shape) const;
  Layout narrowed(size_t axis, const Dim& start, const Dim& count, int64_t step = 1) const;
  // The layout of a view node's result, given that of its operand.
  std::optional<Layout> viewed(const Node& view) const;

  bool operator==(const Layout&) const = default;
};

}  // namespace tegula::graph
