#pragma once

// A range for each symbol. Whatever is decided for a box is proved for all its points, and none of them is visited.

#include <map>
#include <utility>
#include <vector>

#include "graph/ir/dim.hpp"

namespace tegula::graph {

using Symbols = std::span<const int64_t>;

struct Range {
  int64_t least = 0, greatest = Dim::symbol_limit;

  bool is_free() const { return *this == Range(); }
  auto operator<=>(const Range&) const = default;
};
using Ranges = std::vector<Range>;

bool contains(const Ranges& ranges, Symbols symbols);

struct DimOrder {
  bool operator()(const Dim& a, const Dim& b) const { return order(a, b) < 0; }
};

// It remembers its answers, so only one thread may use it.
class Box {
 public:
  // `elsewhere` has values for the symbols that are free, which no extent may then depend on.
  explicit Box(Ranges ranges, Symbols elsewhere = {});
  // The box in which extents have no bounds.
  static Box everything(size_t symbols);

  const Ranges& ranges() const { return ranges_; }
  bool is_everything() const { return is_everything_; }
  // The point that schedules are made for: where every symbol is greatest, or else a typical one.
  const Shape& sample() const { return sample_; }

  // Equal to the Dim inside the box. Its symbols carry their ranges, so the algebra can prove more of it.
  Dim narrowed(const Dim& dim) const;
  // No value in the box is greater. It is exact, unless the Dim rises and falls very often.
  int64_t greatest(const Dim& dim) const;
  // The condition that the symbols lie in the box.
  Dim contains() const;
  // Cut across the widest of the symbols that a narrowed Dim has.
  std::pair<Box, Box> halves(const Dim& dim) const;

 private:
  int64_t search_greatest(const Dim& dim) const;

  Ranges ranges_;
  Shape sample_;
  bool is_everything_ = false;
  mutable std::map<Dim, Dim, DimOrder> narrowed_;
  mutable std::map<Dim, int64_t, DimOrder> greatest_;
};

}  // namespace tegula::graph
