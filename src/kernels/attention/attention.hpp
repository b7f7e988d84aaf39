#pragma once

// softmax(q k) v with an online softmax, as in flash attention. A task takes its queries past one block of keys after
// another. It keeps each row's maximum and sum so far, and rescales what it has summed whenever the maximum grows, so
// it never holds more than one block of scores.

#include <compare>
#include <optional>
#include <string>

#include "kernels/family.hpp"

namespace tegula::kernels {

// The longest query or value that a task can keep in registers.
inline constexpr std::int64_t longest_head = 256;

struct AttentionSchedule {
  std::int64_t queries = 1, keys = 1;  // in a block
  std::int64_t depth = 1, width = 1;   // at least the length of a query, and of a value
  bool ragged = true;                  // the last block of keys may be short
  std::int64_t heads = 1;              // of one group, whose queries share a task and so each load of the keys

  auto operator<=>(const AttentionSchedule&) const = default;
  std::string text() const;
};

// Attention in which each query sees one range of the keys, as under a causal mask or a sliding window. Blocks of keys
// that no query of a task sees are skipped. A query that sees nothing gives 0. The operands are:
//
//   q           [batch, groups, heads in a group, M, D], as is the result, with W for D
//   k           [batch, groups, D, N]
//   v           [batch, groups, N, W]
//   begin, end  i32 [batch, M], from 0 to N. Neither falls from one query to the next
//   bias        [batch, groups, heads in a group, M, N], if it has one
struct FlashAttention {
  using Schedule = AttentionSchedule;
  static constexpr Traits traits = {};

  double scale = 1;
  double softcap = 0;  // unless it is 0, a score x becomes softcap * tanh(x / softcap) before the bias is added
  bool has_bias = false;
  bool has_window = false;   // otherwise every `begin` is 0
  bool has_padding = false;  // the values past the last `end` may be anything, NaN too

  size_t operand_count() const { return has_bias ? 6 : 5; }
  static void fields(auto& self, auto&& visit) {
    visit("scale", self.scale);
    visit("softcap", self.softcap);
    visit("has_bias", self.has_bias);
    visit("has_window", self.has_window);
    visit("has_padding", self.has_padding);
  }
  static Candidates<Schedule> candidates(const Problem& problem, const Target& target);
  static Schedule on_gpu(const Problem& problem, const Target& target);
  static Schedule on_scratchpad(const Problem& problem, const Room& room);
  void trace(const Schedule& schedule, const Invocation& call) const;
  auto operator<=>(const FlashAttention&) const = default;

  // The steps from a block's products to its scores, which the backward kernels share. The bias is added between them.
  Tile capped(const Tile& products) const;
  // With -inf out of bounds. The keys' positions and the queries' bounds are i32, and broadcast to the scores.
  Tile masked(const Tile& scores, const Tile& positions, const Tile& begin, const Tile& end) const;
  // The range of keys that a block of queries sees, from one sequence's bounds. It starts at a multiple of the block
  // of keys, so how the queries are divided changes no result.
  std::pair<Tile, Tile> keys_seen(const View& begins, const View& ends, const Tile& query,
                                  const AttentionSchedule& schedule) const;
};

// One step of an online softmax, over a block of scores, [rows, keys].
struct SoftmaxStep {
  Tile row_max;  // of this block and the earlier ones
  Tile rescale;  // for what has been summed so far
  Tile probs;    // not yet divided by their sum
};
SoftmaxStep softmax_step(const Tile& earlier_max, const Tile& scores);

// `sums + weights operand`, for f32 weights.
Tile add_weighted(const Tile& sums, const Tile& weights, const Tile& operand);

// Turns the products of a block into scores. It is called as an Epilogue is.
using Scores = std::function<Tile(const At& at, const Tile& products)>;

// Attention over all the keys, with any ops between the products and the softmax. `q` is [batch..., M, D], `k`
// [batch..., D, N] and `v` [batch..., N, W]; the last two may lack the batch. A row whose softmax is NaN gives NaN,
// unless `clears_nan` makes its probabilities 0.
void attention(const View& q, const View& k, const View& v, const AttentionSchedule& schedule, bool clears_nan,
               const Scores& scores, const Epilogue& finish);

}  // namespace tegula::kernels
