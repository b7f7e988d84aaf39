// Attention with bounds on the keys runs as one kernel that skips what they hide. Without bounds there is nothing to
// skip, and the scheduler keeps the scores of the spelled-out form in a task's own memory.

#include "graph/ops/attention.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {
namespace {

using ops::Tensor;

bool fits_in_registers(const Dim& size) {
  return size.is_constant() && size.evaluate({}) > 0 && size.evaluate({}) <= kernels::longest_head;
}

bool suits_kernel(const ops::Attention& attention) {
  const Tensor &queries = attention.queries, &keys = attention.keys, &values = attention.values;
  return attention.end && queries.widened().dtype() == f32 && values.dtype() == queries.dtype() &&
         uniform_number(attention.scale.value()) && keys.extent(1) == values.extent(1) &&
         fits_in_registers(queries.extent(3)) && fits_in_registers(values.extent(3));
}

}  // namespace

Value use_flash_attention(Builder& builder, Value node) {
  if (node->op != Op::attention) return nullptr;
  const ops::Attention attention = ops::Attention::of(builder, *node, node->operands);
  if (!suits_kernel(attention)) return nullptr;
  const Dim &batch = node->shape[0], &heads = node->shape[1], &rows = node->shape[2], &width = node->shape[3];
  const Dim &groups = attention.keys.extent(1), &count = attention.keys.extent(2), &depth = attention.queries.extent(3);
  const Dim in_group = groups == heads ? 1 : maximum(floor_div(heads, groups), 1);
  // Positions are compared as i32.
  builder.require(less(count, int64_t{1} << 30), "fewer than 2^30 keys");

  const auto by_group = [&](Tensor x, const Dim& columns) {
    return x.broadcast({batch, heads, rows, columns}).regrouped(1, 1, {groups, in_group}).value();
  };
  const Tensor all = attention.queries.with(builder.known({count}, {}));
  const auto by_query = [&](Tensor bound) {
    return clamp(bound, 0, all).cast(i32).broadcast({batch, 1, rows, 1}).reshape({batch, rows}).value();
  };
  Values operands = {by_group(attention.queries, depth),
                     attention.keys.broadcast({batch, groups, count, depth}).moved(2, 3).value(),
                     attention.values.broadcast({batch, groups, count, width}).value(),
                     by_query(attention.begin.value_or(all.number(0))), by_query(attention.end.value())};
  if (attention.bias) operands.push_back(by_group(*attention.bias, count));
  const kernels::FlashAttention family{.scale = uniform_number(attention.scale.value()).value(),
                                       .softcap = attention.softcap,
                                       .has_bias = attention.bias.has_value(),
                                       .has_window = attention.begin.has_value(),
                                       .has_padding = attention.has_padding};
  return builder.anchor(family, operands, node->dtype, {batch, groups, in_group, rows, width});
}

}  // namespace tegula::graph
