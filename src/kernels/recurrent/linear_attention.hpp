#pragma once

#include "kernels/family.hpp"

namespace tegula::kernels {

// It reads queries [batch, heads, group, steps, K], keys [batch, heads, steps, K], values [..., V], the factors by
// which the state's rows decay, as the keys or with one for all, the rates of the delta rule [batch, heads, steps], and
// the state [batch, heads, K, V]. The result is [batch, heads, group, steps, V], and the side result the last state.
struct LinearAttention {
  using Schedule = Shape;
  static constexpr Traits traits = {
      .wants_dense_operands = true, .keeps_types = true, .end_of_inputs = 6, .side_results = 1};

  bool uses_delta_rule = false;

  static size_t operand_count() { return 7; }
  static void fields(auto& self, auto&& visit) { visit("uses_delta_rule", self.uses_delta_rule); }
  static Shape tile(const Problem& problem);
  void trace(const Shape& tile, const Invocation& call) const;
  auto operator<=>(const LinearAttention&) const = default;
};

}  // namespace tegula::kernels
