#include "frontends/onnx/operators/attention.hpp"

#include <cmath>

#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/formulas.hpp"

namespace tegula::onnx::operators {
namespace {

// Each head of keys or values serves a group of neighbouring heads of queries.
Tensor repeated_for(Tensor x, const Dim& heads) {
  const Dim own = x.extent(1), group = maximum(floor_div(heads, own), 1);
  if (own == heads) return x;
  x.builder().require(equal(group * own, heads), "the heads of the keys to divide those of the queries");
  const Tensor apart = x.regrouped(1, 1, {own, 1}).broadcast({x.extent(0), own, group, x.extent(2), x.extent(3)});
  return apart.regrouped(1, 2, {heads});
}

Tensor with_heads(Node& node, size_t index, std::string_view count) {
  const Tensor x = node.input(index);
  return x.rank() == 4 ? x : split_heads(x, heads_of(node, count));
}

Tensor after_past(Node& node, size_t index, Tensor x) {
  const std::optional<Tensor> past = node.optional_input(index);
  return past ? concatenate({*past, x}, 2) : x;
}

// The Attention operator's mask, as what it adds to the scores, with an element for each key. A last extent of 1
// broadcasts. From opset 24 on it may also be any other that is too short, and the keys past it are hidden.
Tensor mask_bias(const Node& node, Tensor mask, Tensor scores) {
  const Tensor bias = mask.dtype() == boolean ? select(mask, scores.number(0), -infinity) : mask.cast(scores.dtype());
  const Dim &keys = scores.extent(3), given = mask.rank() > 0 ? mask.extent(-1) : 1;
  const Dim covered = node.opset < 24 ? keys : select(equal(given, 1), keys, given);
  node.graph.require(1 - less(keys, covered), "a mask that is no longer than the keys");
  Dims shape = bias.with_rank(1).shape();
  shape.back() = covered;
  return bias.broadcast(shape).pad(-1, 0, keys - covered, -infinity).slice(-1, 0, keys);
}

// What the Attention operator's masks add to the scores. `valid` counts the keys of each sequence that are not padding.
std::optional<Tensor> bias_of(Node& node, Tensor scores, const Dim& past, std::optional<Tensor> valid) {
  std::optional<Tensor> bias;
  const auto keep_only = [&](Tensor visible) { bias = select(visible, bias.value_or(scores.number(0)), -infinity); };
  if (const std::optional<Tensor> mask = node.optional_input(3)) bias = mask_bias(node, *mask, scores);
  // A KV cache that is kept outside the operator already holds the queries' own keys, as its last valid ones.
  if (node.flag("is_causal"))
    keep_only(causal_mask(node, scores, valid ? *valid - node.index(scores.extent(2)) : node.index(past)));
  if (valid) keep_only(node.iota(scores.extent(3)) < *valid);
  return bias;
}

}  // namespace

Tensor split_heads(Tensor x, const Dim& heads) {
  expect(x.rank() == 3, "{} must have the shape [batch, length, features]", graph::dims_text(x.shape()));
  const Dim size = floor_div(x.extent(2), heads);
  x.builder().require(equal(size * heads, x.extent(2)),
                      fmt::format("{} heads to divide {} features", heads.text(), x.extent(2).text()));
  return x.regrouped(2, 1, {heads, size}).moved(2, 1);
}

Tensor join_heads(Tensor x) { return x.moved(1, 2).regrouped(2, 2, {x.extent(1) * x.extent(3)}); }

int64_t heads_of(const Node& node, std::string_view name) {
  const int64_t heads = node.attribute<int64_t>(name);
  expect(heads > 0, "'{}' must be positive, not {}", name, heads);
  return heads;
}

Tensor scaled_scores(const Node& node, Tensor queries, Tensor keys) {
  expect(is_float(queries.dtype()), "the queries must be floating, not {}", queries.dtype());
  const DType wide = queries.widened().dtype();
  const double given = node.real("scale", 0);
  const Tensor scale =
      given != 0 ? queries.widened().number(given) : 1 / sqrt(number_of(node, queries.extent(3), wide));
  const auto products = [](Tensor a, Tensor b) { return matmul(a, repeated_for(b, a.extent(1)).moved(3, 2)); };
  // Unscaled products might not fit in 16 bits.
  if (!is_half(queries.dtype())) return products(queries, keys) * scale;
  return products((queries.widened() * scale).cast(queries.dtype()), keys).widened();
}

Tensor capped(const Node& node, Tensor scores) {
  const double cap = node.real("softcap", 0);
  return cap > 0 ? tanh(scores / cap) * cap : scores;
}

Tensor causal_mask(const Node& node, Tensor scores, Tensor first_position) {
  return node.iota(scores.extent(3)) <= node.iota(scores.extent(2)).with_rank(2) + first_position;
}

Tensor mixed(Tensor probs, Tensor values) {
  return matmul(probs.cast(values.dtype()), repeated_for(values, probs.extent(1)));
}

Tensor rotated(Tensor x, Tensor cosines, Tensor sines, bool interleaved) {
  const Dim& pairs = cosines.extent(-1);
  const Tensor rows = x.moved(1, 2);  // as they usually lie in memory
  const auto part = [&](int64_t which) {
    return (interleaved ? rows.slice(3, which, pairs, 2) : rows.slice(3, which * pairs, pairs)).widened();
  };
  const Tensor real = part(0), imaginary = part(1);
  const auto fitted = [&](Tensor table) {
    return table.regrouped(-1, 1, {1, pairs}).cast(real.dtype()).broadcast(real.shape());
  };
  std::vector<Tensor> parts = {(real * fitted(cosines) - imaginary * fitted(sines)).cast(x.dtype()),
                               (real * fitted(sines) + imaginary * fitted(cosines)).cast(x.dtype())};
  if (interleaved)
    parts = {concatenate({parts[0].with_rank(5), parts[1].with_rank(5)}, 4).regrouped(3, 2, {2 * pairs})};
  parts.push_back(rows.slice(3, 2 * pairs, rows.extent(3) - 2 * pairs));
  return concatenate(parts, 3).moved(2, 1);
}

Tensor rotated_input(Node& node, const Dim& heads, Tensor cosines, Tensor sines) {
  const Tensor input = node.input(0), x = input.rank() == 4 ? input : split_heads(input, heads);
  const int64_t given = node.integer("rotary_embedding_dim", 0);
  node.graph.unify(2 * cosines.extent(-1), given != 0 ? given : x.extent(3), "numbers of rotated elements");
  const Tensor y = rotated(x, cosines, sines, node.flag("interleaved"));
  return input.rank() == 4 ? y : join_heads(y);
}

Results Attention(Node& node) {
  const Tensor queries = with_heads(node, 0, "q_num_heads"), new_keys = with_heads(node, 1, "kv_num_heads");
  const Tensor keys = after_past(node, 4, new_keys), values = after_past(node, 5, with_heads(node, 2, "kv_num_heads"));
  const Tensor products = scaled_scores(node, queries, keys), limited = capped(node, products);
  std::optional<Tensor> valid;
  if (node.optional_input(6))
    valid = shaped(indices_of(node, 6), {limited.extent(0)}, "'nonpad_kv_seqlen'").with_rank(4);
  const std::optional<Tensor> bias = bias_of(node, limited, keys.extent(2) - new_keys.extent(2), valid);
  Tensor scores = bias ? limited + bias->broadcast(limited.shape()) : limited;
  // The keys that are padding may hold anything, and adding -inf would not hide a NaN.
  if (valid) scores = select(node.iota(keys.extent(2)) < *valid, scores, -infinity);
  const bool is_precise = node.has("softmax_precision") && element_type(node.integer("softmax_precision", 0)) == f64;
  const Tensor probs = softmax(is_precise ? scores.cast(f64) : scores, {-1});
  // A query that may see no key gives 0, and not NaN.
  const auto cleared = [&](Tensor x) {
    if (!node.optional_input(3) && !valid) return x;
    return select(equal(bias->reduce(Reduction::max, {-1}), -infinity), 0, x);
  };
  const Tensor y = cleared(mixed(probs, values)).cast(queries.dtype());
  const std::array stages = {products, limited, scores, cleared(probs)};
  const int64_t shown = node.integer("qk_matmul_output_mode", 0);
  expect(shown >= 0 && shown < std::ssize(stages), "'qk_matmul_output_mode' must be 0 to 3, not {}", shown);
  return graph::Values{(node.input(0).rank() == 4 ? y : join_heads(y)).value(), keys.value(), values.value(),
                       stages.at(shown).cast(queries.dtype()).value()};
}

Results RotaryEmbedding(Node& node) {
  const auto table = [&](size_t index) {
    return node.optional_input(3) ? node.input(index).gather(node.input(3), 0) : node.input(index);
  };
  return rotated_input(node, node.input(0).rank() == 4 ? 0 : heads_of(node, "num_heads"), table(1), table(2));
}

}  // namespace tegula::onnx::operators
