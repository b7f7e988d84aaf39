#include "graph/ops/attention.hpp"

#include <limits>

#include "graph/ops/normalisations.hpp"

namespace tegula::graph::ops {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

// Each head of keys or values serves a group of neighbouring heads of queries.
Tensor repeated_for(Tensor x, const Dim& heads) {
  const Dim own = x.extent(1), group = maximum(floor_div(heads, own), 1);
  if (own == heads) return x;
  x.builder().require(equal(group * own, heads), "the heads of the keys to divide those of the queries");
  const Tensor apart = x.regrouped(1, 1, {own, 1}).broadcast({x.extent(0), own, group, x.extent(2), x.extent(3)});
  return apart.regrouped(1, 2, {heads});
}

// With -inf for each key that is out of bounds. Adding that would not hide a NaN.
Tensor within_bounds(const Attention& attention, Tensor scores) {
  const Tensor key = scores.with(scores.builder().iota(scores.extent(-1)));
  std::optional<Tensor> visible;
  if (attention.end) visible = key < *attention.end;
  if (attention.begin) visible = visible ? *visible & (key >= *attention.begin) : key >= *attention.begin;
  return visible ? select(*visible, scores, -infinity) : scores;
}

}  // namespace

Attention Attention::of(Builder& builder, const Node& node, const Values& operands) {
  const auto& own = node.as<attr::Attention>();
  auto next = operands.begin();
  const auto take = [&] { return Tensor(builder, *next++); };
  const auto take_if = [&](bool is_there) { return is_there ? std::optional(take()) : std::nullopt; };
  return {.queries = take(),
          .keys = take(),
          .values = take(),
          .scale = take(),
          .softcap = own.softcap,
          .bias = take_if(own.has_bias),
          .begin = take_if(own.has_begin),
          .end = take_if(own.has_end),
          .may_see_nothing = own.may_see_nothing,
          .has_padding = own.has_padding};
}

Tensor Attention::named() const {
  // Spelling it out checks the operands, and gives the result's shape. Nothing will read those nodes.
  const Tensor reference = spelled_out();
  Values operands = {queries.value(), keys.value(), values.value(), scale.value()};
  for (const std::optional<Tensor>& operand : {bias, begin, end})
    if (operand) operands.push_back(operand->value());
  const attr::Attention own{softcap,         bias.has_value(), begin.has_value(),
                            end.has_value(), may_see_nothing,  has_padding};
  return queries.with(queries.builder().composite(Op::attention, own, operands, reference.dtype(), reference.shape()));
}

Tensor Attention::spelled_out() const { return cleared(weighted(softmax(scores(), {-1}))); }

Tensor Attention::products() const {
  const Tensor turned = repeated_for(keys, queries.extent(1)).moved(3, 2);
  if (queries.dtype() != f16) return matmul(queries, turned).widened() * scale;
  // Unscaled products might not fit in f16. Scaling the queries instead rounds them again, which the softmax magnifies.
  return matmul((queries.widened() * scale).cast(queries.dtype()), turned).widened();
}

Tensor Attention::capped() const { return softcap > 0 ? tanh(products() / softcap) * softcap : products(); }

Tensor Attention::scores() const {
  const Tensor x = capped();
  return within_bounds(*this, bias ? x + bias->broadcast(x.shape()) : x);
}

Tensor Attention::weighted(Tensor probs) const {
  return matmul(probs.cast(values.dtype()), repeated_for(values, probs.extent(1)));
}

Tensor Attention::cleared(Tensor rows) const {
  if (!may_see_nothing) return rows;
  if (!bias) {
    const Tensor count = rows.with(rows.builder().known({keys.extent(2)}, {}));
    return select(maximum(begin.value_or(count.number(0)), 0) < minimum(end.value_or(count), count), rows, 0);
  }
  Dims shape = bias->with_rank(1).shape();
  shape.back() = products().extent(3);
  return select(equal(within_bounds(*this, bias->broadcast(shape)).reduce(Reduction::max, {-1}), -infinity), 0, rows);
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

}  // namespace tegula::graph::ops
