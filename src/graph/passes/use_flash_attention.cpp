// Runs attention, and its gradients, as flash attention where that pays.
//
// Forwards it does if there are bounds on the keys, since it skips what they hide. Without bounds, the scheduler keeps
// the scores of the spelled-out form in a task's own memory. Backwards the spelled-out form stores all the scores, so
// flash attention takes every long sequence, though it makes nine matmuls in place of five.

#include "graph/ops/attention.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {
namespace {

using ops::Attention;
using ops::Tensor;

// For the backward pass. Bounds let it skip about half the work, and so pay sooner.
constexpr int64_t fewest_keys = 2048, fewest_keys_with_bounds = 512;

bool has_heads_within(const Attention& attention, int64_t longest, int64_t unit) {
  const auto fits = [&](Tensor x) {
    const int64_t size = x.extent(3).constant().value_or(0);
    return size > 0 && size <= longest && size % unit == 0;
  };
  return fits(attention.queries) && fits(attention.values);
}

bool suits_kernels(const Attention& attention) {
  return attention.queries.widened().dtype() == f32 && attention.values.dtype() == attention.queries.dtype() &&
         uniform_number(attention.scale.value()) && attention.keys.extent(1) == attention.values.extent(1);
}

// The op as the kernels take it. `result` is the shape of the attention's result.
class Lowered {
 public:
  Lowered(const Attention& attention, const Dims& result)
      : builder_(attention.queries.builder()),
        family_{.scale = uniform_number(attention.scale.value()).value(),
                .softcap = attention.softcap,
                .has_bias = attention.bias.has_value(),
                .has_window = attention.begin.has_value(),
                .has_padding = attention.has_padding},
        batch_(result[0]),
        heads_(result[1]),
        rows_(result[2]),
        groups_(attention.keys.extent(1)),
        in_group_(groups_ == heads_ ? 1 : maximum(floor_div(heads_, groups_), 1)),
        count_(attention.keys.extent(2)),
        depth_(attention.queries.extent(3)),
        width_(result[3]) {
    // Positions are compared as i32.
    builder_.require(less(count_, int64_t{1} << 30), "fewer than 2^30 keys");
    const Tensor all(builder_, builder_.known({count_}, {}));
    const auto by_query = [&](Tensor bound) {
      return clamp(bound, 0, all).cast(i32).broadcast({batch_, 1, rows_, 1}).reshape({batch_, rows_}).value();
    };
    operands_ = {by_group(attention.queries, depth_),
                 attention.keys.broadcast({batch_, groups_, count_, depth_}).moved(2, 3).value(),
                 attention.values.broadcast({batch_, groups_, count_, width_}).value(),
                 by_query(attention.begin.value_or(all.number(0))), by_query(attention.end.value_or(all))};
    if (attention.bias) operands_.push_back(by_group(*attention.bias, count_));
  }

  Value forward(DType type) const {
    return builder_.anchor(family_, operands_, type, {batch_, groups_, in_group_, rows_, width_});
  }

  // The gradients of the keys and of the values build equal anchors, which become one.
  Value gradient(Tensor of_result, Attention::Place place) {
    operands_.push_back(by_group(of_result, width_));
    operands_.push_back(
        builder_.anchor(kernels::AttentionStatistics{family_}, operands_, f32, {batch_, groups_, in_group_, 3, rows_}));
    const DType type = of_result.dtype();
    if (place == Attention::of_queries)
      return builder_.anchor(kernels::QueryGradient{family_}, operands_, type,
                             {batch_, groups_, in_group_, rows_, depth_});
    const Value both = builder_.anchor(kernels::KeyValueGradient{family_}, operands_, type,
                                       {batch_, groups_, count_, depth_ + width_});
    return place == Attention::of_keys ? builder_.slice(both, 3, 0, depth_) : builder_.slice(both, 3, depth_, width_);
  }

 private:
  Value by_group(Tensor x, const Dim& columns) const {
    return x.broadcast({batch_, heads_, rows_, columns}).regrouped(1, 1, {groups_, in_group_}).value();
  }

  Builder& builder_;
  kernels::FlashAttention family_;
  Dim batch_, heads_, rows_, groups_, in_group_, count_, depth_, width_;
  Values operands_;
};

}  // namespace

Value use_flash_attention(Builder& builder, Value node) {
  if (node->op != Op::attention && node->op != Op::attention_gradient) return nullptr;
  const Attention attention = Attention::of(builder, *node, node->operands);
  if (!suits_kernels(attention)) return nullptr;
  if (node->op == Op::attention) {
    const bool pays = attention.end && has_heads_within(attention, kernels::longest_head, 1);
    return pays ? Lowered(attention, node->shape).forward(node->dtype) : nullptr;
  }
  const auto place = static_cast<Attention::Place>(node->as<attr::AttentionGradient>().operand);
  const bool may_be_long = less(attention.keys.extent(2), attention.end ? fewest_keys_with_bounds : fewest_keys) != 1;
  if (!may_be_long || place == Attention::of_bias || attention.has_padding ||
      !has_heads_within(attention, kernels::longest_backward_head, kernels::backward_head_unit))
    return nullptr;
  const Tensor of_result(builder, node->operands.back());
  return Lowered(attention, of_result.shape()).gradient(of_result, place);
}

}  // namespace tegula::graph
