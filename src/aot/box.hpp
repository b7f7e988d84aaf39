#pragma once

// A range for each symbol. Whatever is decided for a box is proved for all its points, and none of them is visited.

#include <map>
#include <utility>
#include <vector>

#include "graph/ir/dim.hpp"

namespace tegula::aot {

using graph::Dim;
using graph::Dims;

struct Range {
  int64_t least, greatest;
};

struct DimOrder {
  bool operator()(const Dim& a, const Dim& b) const { return order(a, b) < 0; }
};

class Box {
 public:
  explicit Box(std::vector<Range> ranges) : ranges_(std::move(ranges)) {}

  // Equal to the Dim inside the box. Its symbols carry their ranges, so the algebra can prove more of it.
  Dim narrowed(const Dim& dim) const;
  // No value in the box is greater. It is exact, unless the Dim rises and falls very often.
  int64_t greatest(const Dim& dim) const;
  // The condition that the symbols lie in the box.
  Dim contains() const;
  // Where every symbol is greatest.
  Shape corner() const;
  // Cut across the widest of the symbols that a narrowed Dim has.
  std::pair<Box, Box> halves(const Dim& dim) const;

 private:
  int64_t search_greatest(const Dim& dim) const;

  std::vector<Range> ranges_;
  mutable std::map<Dim, Dim, DimOrder> narrowed_;
  mutable std::map<Dim, int64_t, DimOrder> greatest_;
};

// A few boxes that cover the ranges, within each of which one schedule is good enough.
std::vector<Box> size_classes(const std::vector<Range>& ranges);

}  // namespace tegula::aot
