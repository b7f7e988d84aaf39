#pragma once

// The backward pass of flash attention. No kernel stores scores: each computes a block of them again. With P the
// probabilities, G the gradient of the result, and S the scores,
//
//   dP = G v'       dS = P (dP - sum over the keys of P dP)       dq = dS k       dk = dS' q       dv = P' G
//
// The first kernel finds each query's three sums over the keys, unless the forward pass has kept what gives them. The
// second sums over the keys for dq, and the third over the queries for dk and dv. So each result is summed by one task,
// in a fixed order.

#include "kernels/attention/attention.hpp"

namespace tegula::kernels {

// The sizes of a head that these kernels take are multiples of this, so that no tile hangs over a head's end.
inline constexpr std::int64_t backward_head_unit = 16;
// The key-value kernel keeps two tiles of sums in registers.
inline constexpr std::int64_t longest_backward_head = 128;

enum class BackwardPart : std::uint8_t {
  statistics,  // f32 [batch, groups, heads in a group, 3, M]: the greatest score, 1 / the softmax's sum, and sum P dP
  queries,     // dq
  keys_and_values,  // dk, with dv as a side result
};

// The operands are those of `forward`, and then G. But for the first kernel, there follow a shift and a factor that
// turn scores into P, as TrainingAttention has them, and then sum P dP, [batch, groups, heads in a group, M].
template <BackwardPart Part>
struct AttentionBackward {
  using Schedule = AttentionSchedule;
  static constexpr Traits traits = {.keeps_types = Part == BackwardPart::keys_and_values,
                                    .side_results = Part == BackwardPart::keys_and_values ? 1 : 0,
                                    .strides_side_results = true};

  FlashAttention forward = {};
  bool shifts_by_log_sum = false;  // and not by the greatest score

  size_t operand_count() const {
    return forward.operand_count() + (Part == BackwardPart::statistics ? 1 : 3) + traits.side_results;
  }
  static void fields(auto& self, auto&& visit) {
    FlashAttention::fields(self.forward, visit);
    visit("shifts_by_log_sum", self.shifts_by_log_sum);
  }
  static Candidates<Schedule> candidates(const Problem& problem, const Target& target);
  static Candidates<Schedule> on_gpu(const Problem& problem, const Target& target);
  static Schedule on_scratchpad(const Problem& problem, const Room& room);
  void trace(const Schedule& schedule, const Invocation& call) const;
  auto operator<=>(const AttentionBackward&) const = default;
};

using AttentionStatistics = AttentionBackward<BackwardPart::statistics>;
using QueryGradient = AttentionBackward<BackwardPart::queries>;
using KeyValueGradient = AttentionBackward<BackwardPart::keys_and_values>;

}  // namespace tegula::kernels
