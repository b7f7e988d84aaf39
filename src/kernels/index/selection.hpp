#pragma once

// Kernels that choose some of their operands' elements.

#include "kernels/family.hpp"

namespace tegula::kernels {

// Fills a blank list with the positions of the elements of `x`, [n], that are not 0, in order. It has just room for
// them.
struct Compaction {
  using Schedule = Shape;
  static constexpr Traits traits = {
      .wants_dense_operands = true, .keeps_types = true, .updates = true, .first_input = 1, .end_of_inputs = 2};

  static size_t operand_count() { return 2; }
  static void fields(auto& /*self*/, auto&& /*visit*/) {}
  static Shape tile(const Problem& problem);
  static void trace(const Shape& tile, const Invocation& call);
  auto operator<=>(const Compaction&) const = default;
};

// Non-maximum suppression. It fills a blank `chosen`, [images, classes, k], from boxes [images, n, 4], scores [images,
// classes, n], most [1], overlap [1] and threshold [1], and works in three more blanks: the keys and the winners of a
// Tournament for each image and class, and the chosen boxes, [images, classes, 5, k]. For each image and class it takes
// the box with the highest score, drops those that share more than `overlap` of their union with it, and so on, `most`
// times; -1 follows. Of equal scores the first wins. A score counts if it is above the threshold, or that is a NaN.
struct Suppression {
  using Schedule = Shape;
  static constexpr Traits traits = {.wants_dense_operands = true,
                                    .keeps_types = true,
                                    .updates = true,
                                    .first_input = 2,
                                    .end_of_inputs = 3,
                                    .side_results = 3};

  bool are_centred = false;  // a box is its centre and its sides, and not two opposite corners

  static size_t operand_count() { return 9; }
  static void fields(auto& self, auto&& visit) { visit("are_centred", self.are_centred); }
  static Shape tile(const Problem& problem);
  void trace(const Shape& tile, const Invocation& call) const;
  auto operator<=>(const Suppression&) const = default;
};

}  // namespace tegula::kernels
