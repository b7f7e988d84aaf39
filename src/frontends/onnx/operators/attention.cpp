#include "frontends/onnx/operators/attention.hpp"

#include <cmath>

#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/formulas.hpp"

namespace tegula::onnx::operators {
namespace {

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
Tensor mask_bias(const Node& node, Tensor mask, const graph::ops::Attention& attention) {
  const Tensor zero = attention.scale.number(0);
  const Tensor bias = mask.dtype() == boolean ? select(mask, zero, -infinity) : mask.cast(zero.dtype());
  const Dim &keys = attention.keys.extent(2), given = mask.rank() > 0 ? mask.extent(-1) : 1;
  const Dim covered = node.opset < 24 ? keys : select(equal(given, 1), keys, given);
  node.graph.require(1 - less(keys, covered), "a mask that is no longer than the keys");
  Dims shape = bias.with_rank(1).shape();
  shape.back() = covered;
  return bias.broadcast(shape).pad(-1, 0, keys - covered, -infinity).slice(-1, 0, keys);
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

graph::ops::Attention attention_of(const Node& node, Tensor queries, Tensor keys, Tensor values) {
  expect(is_float(queries.dtype()), "the queries must be floating, not {}", queries.dtype());
  const Tensor wide = queries.widened();
  const double given = node.real("scale", 0);
  const Tensor scale = given != 0 ? wide.number(given) : 1 / sqrt(number_of(node, queries.extent(3), wide.dtype()));
  return {queries, keys, values, scale, node.real("softcap", 0)};
}

Tensor causal_end(const Node& node, const Dim& queries, Tensor first_position) {
  return node.iota(queries).with_rank(2) + (first_position + 1);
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
  graph::ops::Attention attention = attention_of(node, queries, keys, values);
  if (const std::optional<Tensor> mask = node.optional_input(3)) attention.bias = mask_bias(node, *mask, attention);
  // It counts the keys of each sequence that are not padding.
  std::optional<Tensor> valid;
  if (node.optional_input(6))
    valid = shaped(indices_of(node, 6), {attention.products().extent(0)}, "'nonpad_kv_seqlen'").with_rank(4);
  attention.end = valid;
  // A KV cache that is kept outside the operator already holds the queries' own keys, as its last valid ones.
  if (const Dim& count = queries.extent(2); node.flag("is_causal"))
    attention.end =
        causal_end(node, count, valid ? *valid - node.index(count) : node.index(keys.extent(2) - new_keys.extent(2)));
  attention.may_see_nothing = attention.bias || valid;
  attention.has_padding = valid.has_value();

  const bool is_precise = node.has("softmax_precision") && element_type(node.integer("softmax_precision", 0)) == f64;
  const Tensor scores = attention.scores(), probs = softmax(is_precise ? scores.cast(f64) : scores, {-1});
  const Tensor y =
      (is_precise ? attention.cleared(attention.weighted(probs)) : attention.named()).cast(queries.dtype());
  const std::array stages = {attention.products(), attention.capped(), scores, attention.cleared(probs)};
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
