#pragma once

#include "kernels/family.hpp"

namespace tegula::kernels {

// Sorts each row of `x`, [rows, n]. The side results are the elements' i64 positions in the row, and then room to work
// in, both [rows, 2, n]: for keys, and for i64.
//
// Equal elements keep their order. The two zeros are equal, and a NaN is greater than any number.
struct Sort {
  using Schedule = Shape;
  static constexpr Traits traits = {
      .wants_dense_operands = true, .keeps_types = true, .end_of_inputs = 1, .side_results = 3};

  bool descending = false;

  static size_t operand_count() { return 4; }
  static void fields(auto& self, auto&& visit) { visit("descending", self.descending); }
  static Shape tile(const Problem& problem);
  void trace(const Shape& tile, const Invocation& call) const;
  auto operator<=>(const Sort&) const = default;
};

// The first k elements that Sort would give, as [rows, k]. The side results are their i64 positions, and then the keys
// and the winners of a Tournament for each row.
struct TopK {
  using Schedule = Shape;
  static constexpr Traits traits = Sort::traits;

  bool descending = false;

  static size_t operand_count() { return 4; }
  static void fields(auto& self, auto&& visit) { visit("descending", self.descending); }
  static Shape tile(const Problem& problem);
  void trace(const Shape& tile, const Invocation& call) const;
  auto operator<=>(const TopK&) const = default;
};

}  // namespace tegula::kernels
