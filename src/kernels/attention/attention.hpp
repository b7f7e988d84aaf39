#pragma once

// softmax(q k) v with an online softmax, as in flash attention. A task takes its queries past one block of keys after
// another. It keeps each row's maximum and sum so far, and rescales what it has summed whenever the maximum grows, so
// it never holds more than one block of scores.
//
// Few queries, as in decoding, make too few tasks. Their keys are then split into parts, as in flash decoding: an
// AttentionParts kernel sums each part in a task of its own, and the FlashAttention kernel only combines the parts.

#include <compare>
#include <string>
#include <utility>

#include "kernels/family.hpp"

namespace tegula::kernels {

// The longest query or value that a task can keep in registers.
inline constexpr std::int64_t longest_head = 256;
// Every block of keys divides this.
inline constexpr std::int64_t longest_key_block = 128;
// Parts of the keys start at the multiples of this, whatever the extents and the schedule.
inline constexpr std::int64_t keys_in_part = 2 * longest_key_block;

struct AttentionSchedule {
  std::int64_t queries = 1, keys = 1;  // in a block
  std::int64_t depth = 1, width = 1;   // at least the length of a query, and of a value
  std::int64_t heads = 1;              // of one group, whose queries share a task and so each load of the keys
  bool is_pipelined = false;           // on a GPU, each block's values are added while the next one's softmax is made
  std::int64_t parts = 1;              // that are combined at once

  auto operator<=>(const AttentionSchedule&) const = default;
  std::string text() const;
  Shape numbers() const { return is_pipelined ? Shape{heads, queries, keys, 1} : Shape{heads, queries, keys}; }
};

// Traces a task for each block of each head. `visit` gets a place in the grid of `heads`, with the block after it. If
// the blocks `differ`, each has less work than the one before. A GPU's multiprocessor runs `at_once` of the tasks
// together.
void for_blocks(At heads, const Tile& blocks, bool differ, const Visit& visit, std::int64_t at_once = 1);

// Attention in which each query sees one range of the keys, as under a causal mask or a sliding window. Blocks of keys
// that no query of a task sees are skipped. The operands are:
//
//   q           [batch, groups, heads in a group, M, D], as is the result, with W for D
//   k           [batch, groups, D, N]
//   v           [batch, groups, N, W]
//   begin, end  i32 [batch, M], from 0 to N. Neither falls from one query to the next
//   masks       each [batch, groups, heads in a group, M, N]. In turn, one of floats is added to the scores, and a
//               boolean one replaces them by `mask_value` where it is false
//   masks matter  i32 [batch], if it `may_skip_masks`. 0 says that they change no score within the bounds
//   parts       the result of AttentionParts, if it `has_parts`. Unless that is empty, no other operand is read
struct FlashAttention {
  using Schedule = AttentionSchedule;
  static constexpr Traits traits = {};

  double scale = 1;
  double softcap = 0;      // unless it is 0, a score x becomes softcap * tanh(x / softcap) before the masks apply
  std::int64_t masks = 0;  // how many
  double mask_value = 0;
  bool has_window = false;       // otherwise every `begin` is 0
  bool has_padding = false;      // the values past the last `end` may be anything, NaN too
  bool sees_all_keys = false;    // the bounds need not be read, so a GPU can fetch the keys ahead by TMA
  bool fills_blocks = false;     // N is a multiple of every block of keys
  std::int64_t fixed_keys = 0;   // N, if a GPU's blocks may be fitted to it
  bool may_see_nothing = false;  // a query whose scores are all -inf then gives 0, and not NaN
  bool clears_nan = false;       // a query whose softmax is NaN for any reason gives 0
  bool may_skip_masks = false;
  bool has_parts = false;
  bool has_short_parts = false;  // of one block each, which gives a GPU more tasks

  std::int64_t part_length() const { return has_short_parts ? longest_key_block : keys_in_part; }
  static constexpr size_t first_mask = 5;
  size_t operand_count() const {
    return first_mask + static_cast<size_t>(masks) + (may_skip_masks ? 1 : 0) + (has_parts ? 1 : 0);
  }
  static void fields(auto& self, auto&& visit) {
    visit("scale", self.scale);
    visit("softcap", self.softcap);
    visit("masks", self.masks);
    visit("mask_value", self.mask_value);
    visit("has_window", self.has_window);
    visit("has_padding", self.has_padding);
    visit("sees_all_keys", self.sees_all_keys);
    visit("fills_blocks", self.fills_blocks);
    visit("fixed_keys", self.fixed_keys);
    visit("may_see_nothing", self.may_see_nothing);
    visit("clears_nan", self.clears_nan);
    visit("may_skip_masks", self.may_skip_masks);
    visit("has_parts", self.has_parts);
    visit("has_short_parts", self.has_short_parts);
  }
  static Candidates<Schedule> candidates(const Problem& problem, const Target& target);
  Candidates<Schedule> on_gpu(const Problem& problem, const Target& target) const;
  static Schedule on_scratchpad(const Problem& problem, const Room& room);
  void trace(const Schedule& schedule, const Invocation& call) const;
  auto operator<=>(const FlashAttention&) const = default;

  // The steps from a block's products to its scores, which the backward kernels share.
  Tile capped(const Tile& products) const;
  Tile masked(const Tile& scores, const Tile& mask) const;
  // Whether a sequence's masks change any score within its bounds. It is read once, ahead of the loops that ask.
  class MasksMatter {
   public:
    MasksMatter(const FlashAttention& family, std::span<const View> operands, const Tile& sequence);
    // Traces `body` for where they do.
    void then(const std::function<void()>& body) const;

   private:
    bool has_masks_;
    std::optional<Tile> flag_;  // unless they always do
  };
  // With -inf out of bounds. The keys' positions and the queries' bounds are i32, and broadcast to the scores.
  Tile bounded(const Tile& scores, const Tile& positions, const Tile& begin, const Tile& end) const;
  // The range of keys that a block of queries sees, from one sequence's bounds. It starts at a multiple of the block
  // of keys, so how the queries are divided changes no result.
  std::pair<Tile, Tile> keys_seen(const View& begins, const View& ends, const Tile& query,
                                  const AttentionSchedule& schedule) const;
};

// FlashAttention with no parts, and a side result for its gradients: f32 [batch, groups, heads in a group, 2, M]. A
// query's probabilities are exp(score - the first) times the second. The first is its log-sum-exp, so the second is
// near 1 unless the scores are huge. Both are 0 for a query that sees nothing.
struct TrainingAttention {
  using Schedule = AttentionSchedule;
  static constexpr Traits traits = {.keeps_types = true, .side_results = 1};

  FlashAttention forward = {};

  size_t operand_count() const { return forward.operand_count() + 1; }
  static void fields(auto& self, auto&& visit) { FlashAttention::fields(self.forward, visit); }
  static Candidates<Schedule> candidates(const Problem& problem, const Target& target) {
    return FlashAttention::candidates(problem, target);
  }
  Candidates<Schedule> on_gpu(const Problem& problem, const Target& target) const {
    return forward.on_gpu(problem, target);
  }
  static Schedule on_scratchpad(const Problem& problem, const Room& room) {
    return FlashAttention::on_scratchpad(problem, room);
  }
  void trace(const Schedule& schedule, const Invocation& call) const;
  auto operator<=>(const TrainingAttention&) const = default;
};

// The state of the online softmax after each part of the keys alone. The operands are those of `forward`, which has no
// parts. The result is f32 [batch, groups, parts, heads in a group, M, 2 + W]: for each query its greatest score, the
// softmax's sum, and the weighted sum of the values.
struct AttentionParts {
  using Schedule = AttentionSchedule;
  static constexpr Traits traits = {};
  static constexpr std::int64_t statistics = 2;

  FlashAttention forward = {};

  size_t operand_count() const { return forward.operand_count(); }
  static void fields(auto& self, auto&& visit) { FlashAttention::fields(self.forward, visit); }
  static Candidates<Schedule> candidates(const Problem& problem, const Target& target);
  static Schedule on_gpu(const Problem& problem, const Target& target);
  static Schedule on_scratchpad(const Problem& problem, const Room& room);
  void trace(const Schedule& schedule, const Invocation& call) const;
  auto operator<=>(const AttentionParts&) const = default;
};

}  // namespace tegula::kernels
