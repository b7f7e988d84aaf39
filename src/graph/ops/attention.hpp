#pragma once

#include <optional>
#include <vector>

#include "graph/ops/tensor.hpp"

namespace tegula::graph::ops {

// Scaled dot-product attention. Queries, keys and values are [batch, heads, length, size]. Keys and values may have
// fewer heads, each of which then serves a group of neighbouring heads of queries.
struct Attention {
  Tensor queries, keys, values;
  Tensor scale;                     // a scalar of the queries' type, or f32 if that has 16 bits
  double softcap = 0;               // unless it is 0, a scaled product x becomes softcap * tanh(x / softcap)
  std::optional<Tensor> bias = {};  // of the scale's type. It is added after that, and broadcasts to the scores
  // A query sees only the keys from `begin` up to `end`. Both are i64, broadcast to [batch, 1, queries, 1], and never
  // fall from one query to the next. A causal mask, a sliding window and the lengths of sequences are all such bounds.
  std::optional<Tensor> begin = {}, end = {};
  bool may_see_nothing = false;  // all keys may be hidden from a query, which then gives 0 and not NaN
  bool has_padding = false;      // the keys and values past the last `end` may be anything
  // They apply in turn after the bias, and broadcast to the scores. One of floats is added. A boolean one replaces the
  // scores by `mask_value` where it is false. None has a gradient.
  std::vector<Tensor> masks = {};
  double mask_value = 0;
  bool clears_nan = false;      // probabilities that are NaN become 0, as exporters spell `may_see_nothing`
  bool has_statistics = false;  // its gradients take its result and its `statistics`, and need not compute them again

  // The places among an op's operands of those that have gradients.
  enum Place : std::uint8_t { of_queries, of_keys, of_values, of_bias = 4 };

  // Of an `attention`, `softmax_statistics` or `attention_gradient` op, on these operands.
  static Attention of(Builder& builder, const Node& node, const Values& operands);
  // As one op, which passes can run as flash attention.
  Tensor named() const;
  // The same, as an exporter would spell it.
  Tensor spelled_out() const;
  // Likewise for [batch, heads, 2, queries], of the scale's type, as kernels::TrainingAttention has them.
  Tensor named_statistics() const;
  Tensor spelled_out_statistics() const;
  // Likewise for one operand's gradient, given that of the result. It is not yet summed where the operand broadcasts.
  // If it `has_statistics`, `saved` has its result and those.
  Tensor named_gradient(Tensor of_result, Place place, std::span<const Value> saved = {}) const;
  Tensor spelled_out_gradient(Tensor of_result, Place place) const;

  // Its steps, for operators that show one or change one. Each of the first three is [batch, heads, queries, keys].
  Tensor products() const;
  Tensor capped() const;
  Tensor scores() const;
  // What the bias and the masks make of scores that are 0. It has rank 4, and broadcasts to the scores.
  Tensor penalty() const;
  // The sums of the values with these probabilities.
  Tensor weighted(Tensor probs) const;
  // With 0 in the rows of the queries that see nothing.
  Tensor cleared(Tensor rows) const;
};

}  // namespace tegula::graph::ops
