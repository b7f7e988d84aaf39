#pragma once

#include "kernels/family.hpp"

namespace tegula::kernels {

// Updates rows of `data`, [batch, outer, n, inner], in place. `indices` is [batch, m] and `updates` [batch, outer, m,
// inner]. Each update in turn replaces the row that its index names, or is combined with it. A negative index counts
// from the end, and one out of range fails a check before anything is written.
struct Scatter {
  using Schedule = Shape;
  static constexpr Traits traits = {
      .reads_sparsely = true, .keeps_types = true, .updates = true, .first_input = 1, .end_of_inputs = 3};

  bool combines = false;
  Reduction reduction{};

  static size_t operand_count() { return 3; }
  static void fields(auto& self, auto&& visit) {
    visit("combines", self.combines);
    visit("reduction", self.reduction);
  }
  static Shape tile(const Problem& problem);
  static Shape on_gpu(const Problem& problem, const Target& target);
  void trace(const Shape& tile, const Invocation& call) const;
  auto operator<=>(const Scatter&) const = default;
};

}  // namespace tegula::kernels
