// The attention operators of the domain com.microsoft.

#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/attention.hpp"
#include "frontends/onnx/operators/formulas.hpp"
#include "frontends/onnx/operators/quantised.hpp"

namespace tegula::onnx::operators::microsoft {
namespace {

void refuse_inputs(Node& node, size_t first, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names)
    if (node.optional_input(first++)) fail(ErrorKind::unsupported, "com.microsoft's attention with '{}'", name);
}

void refuse_options(const Node& node, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names)
    if (node.integer(name, 0) > 0) fail(ErrorKind::unsupported, "com.microsoft's attention with '{}'", name);
}

// Which keys are not padding. The mask has a flag for each, or else each sequence's end and perhaps its start.
Tensor unpadded_keys(const Node& node, Tensor mask, Tensor keys) {
  const Dim& batch = keys.extent(0);
  if (mask.rank() == 2) return mask.regrouped(1, 0, {1, 1}) > 0;
  if (mask.rank() == 3) return mask.regrouped(1, 0, {1}) > 0;
  if (mask.rank() != 1) fail(ErrorKind::unsupported, "com.microsoft's attention with a mask of rank {}", mask.rank());
  if (mask.extent(0) == 3 * batch + 2)
    fail(ErrorKind::unsupported, "com.microsoft's attention with a mask of cumulated lengths");
  node.graph.require(maximum(equal(mask.extent(0), batch), equal(mask.extent(0), 2 * batch)),
                     "a mask with one or two bounds for each sequence");
  const Tensor bounds = mask.cast(i64).pad(0, 0, batch), key = node.iota(keys.extent(2));
  return (key < bounds.slice(0, 0, batch).with_rank(4)) & (key >= bounds.slice(0, batch, batch).with_rank(4));
}

// What Attention and MultiHeadAttention share. `past` of the keys come before the first query.
Tensor attend(Node& node, Tensor queries, Tensor keys, Tensor values, const Dim& past, std::optional<Tensor> mask,
              std::optional<Tensor> bias) {
  graph::ops::Attention attention = attention_of(node, queries, keys, values);
  if (bias) attention.bias = bias->cast(attention.scale.dtype());
  if (mask) {
    const Tensor filter = attention.scale.number(node.real("mask_filter_value", -10000));
    const Tensor penalty = select(unpadded_keys(node, *mask, keys), 0, filter);
    attention.bias = attention.bias ? *attention.bias + penalty : penalty;
  }
  if (node.flag("unidirectional")) {
    // ONNX Runtime never masks the last query's row. That shows where there are more new keys than queries.
    const Dim& count = queries.extent(2);
    Tensor first_position = node.index(past);
    if (past + count != keys.extent(2))
      first_position =
          select(node.iota(count).with_rank(2) < node.index(count - 1), first_position, node.index(keys.extent(2)));
    attention.end = causal_end(node, count, first_position);
  }
  return join_heads(attention.named());
}

// A cache of `capacity` rows: for each sequence, the first `kept` of the past's, then the new ones. No query sees the
// rest, which is zeros unless the cache is updated in place.
Tensor appended(const Node& node, std::optional<Tensor> past, Tensor fresh, Tensor kept, const Dim& capacity) {
  const Dim& added = fresh.extent(2);
  Tensor cache = fresh.number(0).broadcast({fresh.extent(0), fresh.extent(1), capacity, fresh.extent(3)});
  if (past) {
    expect(past->rank() == 4, "the cache must have rank 4, not {}", past->rank());
    const Dim& length = past->extent(2);
    const Tensor all_are_kept = differs(kept, node.index(length)).cast(i32).reduce(Reduction::sum, {0}) < 1;
    const Tensor only_appends = all_are_kept & equal(node.index(length + added), node.index(capacity));
    cache = node.wrap(node.graph.extend(past->value(), 2, capacity, (node.iota(length).with_rank(2) < kept).value(),
                                        only_appends.value()));
  }
  return cache.scatter_each(kept.regrouped(2, 2, {}) + node.iota(added), fresh, 2);
}

// A sink takes its share of a head's softmax like one more key, but has no value.
Tensor with_sinks(const graph::ops::Attention& attention, Tensor sinks) {
  const Tensor scores = attention.scores();
  const Tensor column = sinks.with_rank(3).broadcast({scores.extent(0), scores.extent(1), scores.extent(2), 1});
  const Tensor probs = softmax(concatenate({scores, column}, 3), {-1}).slice(3, 0, scores.extent(3));
  return attention.cleared(attention.weighted(probs));
}

struct SelfAttention {
  std::optional<Tensor> mask, past, score_bias;
};

// `project` multiplies the input by some columns of the weights, given their first and their count.
Results self_attention(Node& node, const std::function<Tensor(const Dim&, const Dim&)>& project,
                       const SelfAttention& inputs) {
  refuse_options(node, {"do_rotary", "past_present_share_buffer"});
  const auto& [mask, past, score_bias] = inputs;
  const Dim columns = node.input(1).extent(1);
  const Dims sizes = node.has("qkv_hidden_sizes") ? graph::to_dims(node.attribute<Integers>("qkv_hidden_sizes"))
                                                  : Dims(3, floor_div(columns, 3));
  expect(sizes.size() == 3, "'qkv_hidden_sizes' must be 3 integers, not {}", sizes.size());
  const Dim width = node.graph.unify(columns, sizes[0] + sizes[1] + sizes[2], "numbers of features");
  const std::optional<Tensor> bias = node.optional_input(2);
  std::vector<Tensor> parts;
  Dim start = 0;
  for (const Dim& size : sizes) {
    Tensor part = project(start, size);
    if (bias) part = part + shaped(*bias, {width}, "the bias").slice(0, start, size);
    parts.push_back(split_heads(part, heads_of(node, "num_heads")));
    start = start + size;
  }
  const bool caches = past || (node.output_count() > 1 && sizes[1] == sizes[2]);
  if (!caches) return attend(node, parts[0], parts[1], parts[2], 0, mask, score_bias);

  Tensor present = concatenate({parts[1].regrouped(0, 0, {1}), parts[2].regrouped(0, 0, {1})}, 0);
  if (past) present = concatenate({*past, present}, 3);
  const auto half = [&](int64_t which) { return present.slice(0, which, 1).regrouped(0, 1, {}); };
  const Tensor y = attend(node, parts[0], half(0), half(1), past ? past->extent(3) : 0, mask, score_bias);
  return graph::Values{y.value(), present.value()};
}

}  // namespace

Results Attention(Node& node) {
  refuse_inputs(node, 6, {"past_sequence_length"});
  const auto project = [&](const Dim& first, const Dim& count) {
    return matmul(node.input(0), node.input(1).slice(1, first, count));
  };
  return self_attention(node, project, {node.optional_input(3), node.optional_input(4), node.optional_input(5)});
}

Results QAttention(Node& node) {
  const Tensor all = matmul(dequantised(node, node.input(0), {3, 6}), dequantised(node, node.input(1), {4, 7}));
  const auto project = [&](const Dim& first, const Dim& count) {
    return all.cast(node.input(3).dtype()).slice(-1, first, count);
  };
  return self_attention(node, project, {node.optional_input(5), node.optional_input(8), std::nullopt});
}

Results MultiHeadAttention(Node& node) {
  refuse_inputs(node, 8, {"past_sequence_length", "cache_indirection"});
  if (!node.optional_input(2)) fail(ErrorKind::unsupported, "com.microsoft.MultiHeadAttention with packed inputs");
  std::vector<Tensor> parts;
  Dim start = 0;
  for (size_t index = 0; index < 3; ++index) {
    Tensor part = node.input(index);
    // Keys and values that come with their heads apart are a cache, and have their bias already.
    if (index == 0 || part.rank() != 4) {
      const Dim size = part.extent(-1);
      if (const std::optional<Tensor> bias = node.optional_input(3)) part = part + bias->slice(0, start, size);
      part = split_heads(part, heads_of(node, "num_heads"));
      start = start + size;
    }
    const std::optional<Tensor> past = index > 0 ? node.optional_input(5 + index) : std::nullopt;
    parts.push_back(past ? concatenate({*past, part}, 2) : part);
  }
  const Dim past = node.optional_input(6) ? node.input(6).extent(2) : 0;
  const Tensor y = attend(node, parts[0], parts[1], parts[2], past, node.optional_input(4), node.optional_input(5));
  return graph::Values{y.value(), parts[1].value(), parts[2].value()};
}

Results GroupQueryAttention(Node& node) {
  refuse_options(node, {"qk_output", "sliding_window_cache"});
  refuse_inputs(node, 12, {"k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"});
  const Dim heads = heads_of(node, "num_heads"), shared = heads_of(node, "kv_num_heads");
  const bool is_packed = !node.optional_input(1);
  const auto part = [&](size_t index, const Dim& first, const Dim& count) {
    return is_packed ? split_heads(node.input(0), heads + 2 * shared).slice(1, first, count)
                     : split_heads(node.input(index), count);
  };
  Tensor queries = part(0, 0, heads), keys = part(1, heads, shared), values = part(2, heads + shared, shared);
  const Dim batch = queries.extent(0), length = node.graph.unify(queries.extent(2), keys.extent(2), "lengths");

  // A first prompt may be padded at its end, and so be longer than its sequence.
  const Tensor totals = indices_of(node, 5).reshape({batch, 1, 1, 1}) + 1;
  const Tensor kept = maximum(totals - node.index(length), 0);
  if (node.flag("do_rotary")) {
    if (node.optional_input(9))
      fail(ErrorKind::unsupported, "com.microsoft.GroupQueryAttention that rotates by 'position_ids'");
    const Tensor positions = kept.reshape({batch, 1}) + node.iota(length);
    for (Tensor* x : {&queries, &keys})
      *x = rotated(*x, node.input(7).gather(positions, 0), node.input(8).gather(positions, 0),
                   node.flag("rotary_interleaved"));
  }
  const std::optional<Tensor> past_keys = node.optional_input(3);
  const Dim capacity = maximum(single_dim(node, 6, "total_sequence_length"), past_keys ? past_keys->extent(2) : 0);
  keys = appended(node, past_keys, keys, kept, capacity);
  values = appended(node, node.optional_input(4), values, kept, capacity);

  graph::ops::Attention attention = attention_of(node, queries, keys, values);
  if (const std::optional<Tensor> bias = node.optional_input(10))
    attention.bias = bias->pad(-1, 0, capacity - bias->extent(-1)).cast(attention.scale.dtype());
  const bool is_causal = node.flag("causal", true);
  const int64_t window = node.integer("local_window_size", -1);
  expect(is_causal || window < 0, "a 'local_window_size' needs 'causal'");
  // A query that is padding sees no further than its sequence goes, and so its window may hold no key.
  const Tensor through_own = causal_end(node, length, kept);
  attention.end = is_causal ? minimum(through_own, totals) : totals;
  if (window >= 0) attention.begin = through_own - node.index(window);
  attention.may_see_nothing = window >= 0;
  attention.has_padding = true;

  std::optional<Tensor> sinks = node.optional_input(11);
  if (sinks) sinks = shaped(*sinks, {heads}, "'head_sink'").cast(attention.scale.dtype());
  else if (node.integer("smooth_softmax", 0) == 1) sinks = attention.scale.number(0);
  const Tensor y = sinks ? with_sinks(attention, *sinks) : attention.named();
  return graph::Values{join_heads(y).value(), keys.value(), values.value()};
}

Results RotaryEmbedding(Node& node) {
  refuse_options(node, {"is_packed_batching"});
  if (node.real("scale", 1) != 1) fail(ErrorKind::unsupported, "com.microsoft.RotaryEmbedding with a 'scale'");
  const Tensor x = node.input(0), given = indices_of(node, 1);
  // A single position is that of the first token.
  const Tensor positions = given.rank() == 2 ? given : given.reshape({}) + node.iota(x.extent(-2));
  const Dim heads = node.integer("num_heads", 0) != 0
                        ? heads_of(node, "num_heads")
                        : maximum(floor_div(x.extent(-1), 2 * node.input(2).extent(1)), 1);
  return rotated_input(node, heads, node.input(2).gather(positions, 0), node.input(3).gather(positions, 0));
}

}  // namespace tegula::onnx::operators::microsoft
