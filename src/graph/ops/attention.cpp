#include "graph/ops/attention.hpp"

#include "graph/ops/normalisations.hpp"

namespace tegula::graph::ops {
namespace {

// Each head of keys or values serves a group of neighbouring heads of queries.
Tensor repeated_for(Tensor x, const Dim& heads) {
  const Dim own = x.extent(1), group = maximum(floor_div(heads, own), 1);
  if (own == heads) return x;
  x.builder().require(equal(group * own, heads), "the heads of the keys to divide those of the queries");
  const Tensor apart = x.regrouped(1, 1, {own, 1}).broadcast({x.extent(0), own, group, x.extent(2), x.extent(3)});
  return apart.regrouped(1, 2, {heads});
}

// The reverse, for gradients.
Tensor summed_by_group(Tensor x, const Dim& groups) {
  if (x.extent(1) == groups) return x;
  const Tensor apart = x.widened().regrouped(1, 1, {groups, maximum(floor_div(x.extent(1), groups), 1)});
  return apart.reduce(Reduction::sum, {2}, false).cast(x.dtype());
}

attr::Attention attributes_of(const Attention& own) {
  return {own.softcap,     own.bias.has_value(),  own.begin.has_value(), own.end.has_value(), own.may_see_nothing,
          own.has_padding, std::ssize(own.masks), own.mask_value,        own.clears_nan,      own.has_statistics};
}

Values operands_of(const Attention& own) {
  Values operands = {own.queries.value(), own.keys.value(), own.values.value(), own.scale.value()};
  for (const std::optional<Tensor>& operand : {own.bias, own.begin, own.end})
    if (operand) operands.push_back(operand->value());
  for (const Tensor& mask : own.masks) operands.push_back(mask.value());
  return operands;
}

// Keys or values, with zeros for any padding. A weight of 0 would not hide a NaN.
Tensor without_padding(const Attention& attention, Tensor x) {
  if (!attention.has_padding || !attention.end) return x;
  const Tensor ends = attention.end->broadcast({attention.products().extent(0), 1, attention.queries.extent(2), 1});
  return select(x.with(x.builder().iota(x.extent(2))).with_rank(2) < ends.reduce(Reduction::max, {2}), x, 0);
}

// With -inf for each key that is out of bounds. Adding that would not hide a NaN.
Tensor within_bounds(const Attention& attention, Tensor scores) {
  const Tensor key = scores.with(scores.builder().iota(scores.extent(-1)));
  std::optional<Tensor> visible;
  if (attention.end) visible = key < *attention.end;
  if (attention.begin) visible = visible ? *visible & (key >= *attention.begin) : key >= *attention.begin;
  return visible ? select(*visible, scores, -infinity) : scores;
}

Tensor with_bias_and_masks(const Attention& attention, Tensor scores) {
  if (attention.bias) scores = scores + attention.bias->broadcast(scores.shape());
  for (const Tensor& mask : attention.masks)
    scores = mask.dtype() == boolean ? select(mask.broadcast(scores.shape()), scores, attention.mask_value)
                                     : scores + mask.cast(scores.dtype()).broadcast(scores.shape());
  return scores;
}

Tensor probabilities(const Attention& attention) {
  const Tensor probs = softmax(attention.scores(), {-1});
  return attention.clears_nan ? select(differs(probs, probs), 0, probs) : probs;
}

}  // namespace

Attention Attention::of(Builder& builder, const Node& node, const Values& operands) {
  const auto& own =
      node.op == Op::attention_gradient ? node.as<attr::AttentionGradient>().forward : node.as<attr::Attention>();
  auto next = operands.begin();
  const auto take = [&] { return Tensor(builder, *next++); };
  const auto take_if = [&](bool is_there) { return is_there ? std::optional(take()) : std::nullopt; };
  Attention attention{.queries = take(),
                      .keys = take(),
                      .values = take(),
                      .scale = take(),
                      .softcap = own.softcap,
                      .bias = take_if(own.has_bias),
                      .begin = take_if(own.has_begin),
                      .end = take_if(own.has_end),
                      .may_see_nothing = own.may_see_nothing,
                      .has_padding = own.has_padding,
                      .mask_value = own.mask_value,
                      .clears_nan = own.clears_nan,
                      .has_statistics = own.has_statistics};
  while (std::ssize(attention.masks) < own.masks) attention.masks.push_back(take());
  return attention;
}

// Spelling an op out checks its operands, and gives its result's shape. Nothing will read those nodes.
Tensor Attention::named() const {
  const Tensor reference = spelled_out();
  return queries.with(queries.builder().composite(Op::attention, attributes_of(*this), operands_of(*this),
                                                  reference.dtype(), reference.shape()));
}

Tensor Attention::named_statistics() const {
  const Tensor reference = spelled_out_statistics();
  return queries.with(queries.builder().composite(Op::softmax_statistics, attributes_of(*this), operands_of(*this),
                                                  reference.dtype(), reference.shape()));
}

Tensor Attention::spelled_out_statistics() const {
  const Tensor greatest = scores().reduce(Reduction::max, {3});
  const Tensor sum = exp(scores() - greatest).reduce(Reduction::sum, {3}), shift = greatest + log(sum);
  const auto as_row = [&](Tensor column) { return select(equal(greatest, -infinity), 0, column).moved(3, 2); };
  return concatenate({as_row(shift), as_row(exp(shift - greatest) / sum)}, 2);
}

Tensor Attention::named_gradient(Tensor of_result, Place place, std::span<const Value> saved) const {
  const Tensor reference = spelled_out_gradient(of_result, place);
  Values operands = operands_of(*this);
  operands.insert(operands.end(), saved.begin(), saved.end());
  operands.push_back(of_result.value());
  return queries.with(queries.builder().composite(Op::attention_gradient,
                                                  attr::AttentionGradient{attributes_of(*this), place}, operands,
                                                  reference.dtype(), reference.shape()));
}

// kernels/attention/backward.hpp has the formulas.
Tensor Attention::spelled_out_gradient(Tensor of_result, Place place) const {
  if (std::ranges::count(masks, boolean, &Tensor::dtype) > 0)
    fail(ErrorKind::internal, "attention has a gradient only if its masks are added");
  const Tensor probs = cleared(probabilities(*this));
  const Dim& heads = probs.extent(1);
  if (place == of_values)
    return summed_by_group(matmul(probs.cast(values.dtype()).moved(3, 2), of_result), values.extent(1));
  const Tensor of_probs =
      matmul(of_result, repeated_for(without_padding(*this, values), heads).moved(3, 2)).cast(probs.dtype());
  Tensor of_scores = probs * (of_probs - (probs * of_probs).reduce(Reduction::sum, {-1}));
  if (place == of_bias) return of_scores;
  if (softcap > 0) of_scores = of_scores * (1 - (capped() / softcap) * (capped() / softcap));
  const Tensor of_products = (of_scores * scale).cast(queries.dtype());
  if (place == of_queries) return matmul(of_products, repeated_for(without_padding(*this, keys), heads));
  return summed_by_group(matmul(of_products.moved(3, 2), queries), keys.extent(1));
}

Tensor Attention::spelled_out() const { return cleared(weighted(probabilities(*this))); }

Tensor Attention::products() const {
  const Tensor turned = repeated_for(keys, queries.extent(1)).moved(3, 2);
  if (queries.dtype() != f16) return matmul(queries, turned).widened() * scale;
  // Unscaled products might not fit in f16. Scaling the queries instead rounds them again, which the softmax magnifies.
  return matmul((queries.widened() * scale).cast(queries.dtype()), turned).widened();
}

Tensor Attention::capped() const { return softcap > 0 ? tanh(products() / softcap) * softcap : products(); }

Tensor Attention::scores() const { return within_bounds(*this, with_bias_and_masks(*this, capped())); }

Tensor Attention::penalty() const {
  const Dims whole = products().shape();
  Dims shape = {1, 1, 1, whole[3]};
  const auto cover = [&](const Tensor& term) {
    for (size_t back = 1; back <= term.rank(); ++back)
      if (term.shape().end()[-back] != 1) shape.end()[-back] = whole.end()[-back];
  };
  if (bias) cover(*bias);
  for (const Tensor& mask : masks) cover(mask);
  return with_bias_and_masks(*this, scale.number(0).broadcast(shape));
}

Tensor Attention::weighted(Tensor probs) const {
  return matmul(probs.cast(values.dtype()), repeated_for(without_padding(*this, values), probs.extent(1)));
}

Tensor Attention::cleared(Tensor rows) const {
  if (!may_see_nothing) return rows;
  if (!bias && masks.empty()) {
    const Tensor count = rows.with(rows.builder().known({keys.extent(2)}, {}));
    return select(maximum(begin.value_or(count.number(0)), 0) < minimum(end.value_or(count), count), rows, 0);
  }
  return select(equal(within_bounds(*this, penalty()).reduce(Reduction::max, {-1}), -infinity), 0, rows);
}

}  // namespace tegula::graph::ops
