// Runs attention, and its gradients, as flash attention where that pays.
//
// Forwards it always does on a GPU or a scratchpad device. A processor can instead keep the scores of the spelled-out
// form in a task's own memory, by a loop nest, which is a little faster unless flash attention has something to save.
// Backwards the spelled-out form stores all the scores, so flash attention takes every long sequence, though it makes
// seven or nine matmuls in place of five. Those kernels' tiles would not fit in a scratchpad.

#include "graph/ops/attention.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {
namespace {

using ops::Attention;
using ops::Tensor;

// For the backward pass. Bounds let it skip about half the work, and so pay sooner.
constexpr int64_t fewest_keys = 2048, fewest_keys_with_bounds = 512;
// Tensor cores make the further matmuls in less time than it takes to store the scores.
constexpr int64_t fewest_keys_for_tensor_cores = 128;
// From this many keys on, a loop nest's scores no longer stay in a near cache.
constexpr int64_t too_many_keys_for_a_nest = 1024;
// The keys of up to this many queries are split among tasks.
constexpr int64_t few_queries = 8;
// On a processor, a second kernel would cost more than it saves on this many keys.
constexpr int64_t most_unsplit_keys = 2 * kernels::keys_in_part;
// Of all the sequences and groups of heads: two parts of the usual length for each multiprocessor.
constexpr double keys_that_fill_a_gpu = 2 * 132 * kernels::keys_in_part;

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

// For each sequence, whether the masks change any score within the bounds. Those that are causal, or hide padding,
// often do not, though only their elements show it. Layers that share their masks share this too.
std::optional<Tensor> whether_masks_matter(const Attention& attention) {
  const bool has_boolean = std::ranges::count(attention.masks, boolean, &Tensor::dtype) > 0;
  if (!attention.end || (!attention.bias && attention.masks.empty()) || (has_boolean && attention.mask_value >= 0))
    return std::nullopt;
  const Tensor penalty = attention.penalty(), key = penalty.with(penalty.builder().iota(penalty.extent(3)));
  if (penalty.extent(1) != 1) return std::nullopt;
  // A mask that all queries share is checked once, over the keys that any of them sees.
  const auto widest = [&](Tensor bound, Reduction furthest) {
    return penalty.extent(2) == 1 && bound.rank() > 1 ? bound.reduce(furthest, {-2}) : bound;
  };
  Tensor matters = differs(penalty, 0) & (key < widest(*attention.end, Reduction::max));
  if (attention.begin) matters = matters & (key >= widest(*attention.begin, Reduction::min));
  return matters.cast(i32).reduce(Reduction::max, {3}).reduce(Reduction::max, {2});
}

// The op as the kernels take it. `result` is the shape of the attention's result.
class Lowered {
 public:
  Lowered(const Attention& attention, bool is_on_gpu)
      : Lowered(attention, attention.spelled_out().shape(), is_on_gpu) {}
  Lowered(const Attention& attention, const Dims& result, bool is_on_gpu)
      : builder_(attention.queries.builder()),
        is_on_gpu_(is_on_gpu),
        family_{.scale = uniform_number(attention.scale.value()).value(),
                .softcap = attention.softcap,
                .masks = std::ssize(attention.masks) + (attention.bias ? 1 : 0),
                .mask_value = attention.mask_value,
                .has_window = attention.begin.has_value(),
                .has_padding = attention.has_padding,
                .sees_all_keys = !attention.begin && !attention.end,
                .fills_blocks = exact_div(attention.keys.extent(2), kernels::longest_key_block).has_value(),
                .fixed_keys = is_on_gpu ? attention.keys.extent(2).constant().value_or(0) : 0,
                .may_see_nothing = attention.may_see_nothing,
                .clears_nan = attention.clears_nan},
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
    for (const Tensor& mask : attention.masks) operands_.push_back(by_group(mask, count_));
    if (const std::optional<Tensor> matter = is_on_gpu ? whether_masks_matter(attention) : std::nullopt) {
      operands_.push_back(matter->broadcast({batch_, 1, 1, 1}).reshape({batch_}).value());
      family_.may_skip_masks = true;
    }
  }

  // Whether the keys are split depends on the extents alone, so that no schedule changes it. Otherwise there are no
  // parts, and their kernel does not run.
  Value forward(DType type, const Dim& is_worth_splitting) {
    family_.has_short_parts = is_on_gpu_ && rows_ != count_ && is_worth_splitting != 0 &&
                              (batch_ * groups_ * count_).bounds().low < keys_that_fill_a_gpu;
    const Dim parts = rows_ == count_
                          ? 0
                          : less(rows_, few_queries + 1) * is_worth_splitting * ceil_div(count_, family_.part_length());
    if (parts != 0) {
      operands_.push_back(
          builder_.anchor(kernels::AttentionParts{family_}, operands_, f32,
                          {batch_, groups_, parts, in_group_, rows_, kernels::AttentionParts::statistics + width_}));
      family_.has_parts = true;
    }
    return builder_.anchor(family_, operands_, type, {batch_, groups_, in_group_, rows_, width_});
  }

  // The op of the result and that of the statistics build the same anchor.
  Value for_training(Value node) {
    const Value anchor = builder_.anchor_with_side(kernels::TrainingAttention{family_}, operands_, operands_[0]->dtype,
                                                   per_query({rows_, width_}), f32, per_query({2, rows_}));
    return node->op == Op::attention ? anchor : builder_.written(anchor, 0);
  }

  // So do the gradients of the keys and of the values. `saved` has the result and its statistics, or nothing.
  Value gradient(Tensor of_result, Attention::Place place, std::span<const Value> saved) {
    operands_.push_back(by_group(of_result, width_));
    if (saved.empty()) {
      const Value all = builder_.anchor(kernels::AttentionStatistics{family_}, operands_, f32, per_query({3, rows_}));
      operands_.push_back(builder_.slice(all, 3, 0, 2));
      operands_.push_back(builder_.reshape(builder_.slice(all, 3, 2, 1), per_query({rows_})));
    } else {
      const Tensor mean_gradient =
          (of_result.widened() * of_result.with(saved[0]).widened()).reduce(Reduction::sum, {3});
      operands_.push_back(builder_.reshape(saved[1], per_query({2, rows_})));
      operands_.push_back(mean_gradient.reshape(per_query({rows_})).value());
    }
    const DType type = of_result.dtype();
    const bool is_shifted = !saved.empty();
    if (place == Attention::of_queries)
      return builder_.anchor(kernels::QueryGradient{family_, is_shifted}, operands_, type, per_query({rows_, depth_}));
    const Value of_keys =
        builder_.anchor_with_side(kernels::KeyValueGradient{family_, is_shifted}, operands_, type,
                                  {batch_, groups_, count_, depth_}, type, {batch_, groups_, count_, width_});
    return place == Attention::of_keys ? of_keys : builder_.written(of_keys, 0);
  }

 private:
  Dims per_query(Dims last) const {
    last.insert(last.begin(), {batch_, groups_, in_group_});
    return last;
  }

  Value by_group(Tensor x, const Dim& columns) const {
    return x.broadcast({batch_, heads_, rows_, columns}).regrouped(1, 1, {groups_, in_group_}).value();
  }

  Builder& builder_;
  bool is_on_gpu_;
  kernels::FlashAttention family_;
  Dim batch_, heads_, rows_, groups_, in_group_, count_, depth_, width_;
  Values operands_;
};

// It skips what bounds hide, and reads the keys of few queries once for all the heads that share them.
bool beats_a_nest(const Attention& attention) {
  const bool may_share =
      attention.keys.extent(1) != attention.queries.extent(1) && less(few_queries, attention.queries.extent(2)) != 1;
  const bool may_be_long = less(attention.keys.extent(2), too_many_keys_for_a_nest) != 1 &&
                           less(few_queries, attention.queries.extent(2)) != 0;
  return attention.begin || attention.end || may_share || may_be_long;
}

std::optional<Attention> forward_of(Builder& builder, Value node) {
  if (node->op != Op::attention) return std::nullopt;
  const Attention attention = Attention::of(builder, *node, node->operands);
  return suits_flash_attention(attention) ? std::optional(attention) : std::nullopt;
}

Value flash_gradient(Builder& builder, Value node, bool is_on_gpu) {
  const Attention attention = Attention::of(builder, *node, node->operands);
  const auto place = static_cast<Attention::Place>(node->as<attr::AttentionGradient>().operand);
  const int64_t fewest = is_on_gpu && is_half(node->dtype) ? fewest_keys_for_tensor_cores
                         : attention.end                   ? fewest_keys_with_bounds
                                                           : fewest_keys;
  const bool may_be_long = less(attention.keys.extent(2), fewest) != 1;
  if (!suits_kernels(attention) || !may_be_long || place == Attention::of_bias || attention.has_padding ||
      !has_heads_within(attention, kernels::longest_backward_head, kernels::backward_head_unit))
    return nullptr;
  const Tensor of_result(builder, node->operands.back());
  const std::span<const Value> saved = std::span(node->operands).last(3).first(attention.has_statistics ? 2 : 0);
  return Lowered(attention, of_result.shape(), is_on_gpu).gradient(of_result, place, saved);
}

// The ops that only training has.
Value flash_training(Builder& builder, Value node, bool is_on_gpu) {
  if (node->op == Op::attention_gradient) return flash_gradient(builder, node, is_on_gpu);
  if (node->op != Op::attention && node->op != Op::softmax_statistics) return nullptr;
  const Attention attention = Attention::of(builder, *node, node->operands);
  if (!attention.has_statistics || !suits_flash_attention(attention)) return nullptr;
  return Lowered(attention, is_on_gpu).for_training(node);
}

}  // namespace

bool suits_flash_attention(const Attention& attention) {
  return suits_kernels(attention) && has_heads_within(attention, kernels::longest_head, 1);
}

Value use_flash_attention(Builder& builder, Value node) {
  if (const Value lowered = flash_training(builder, node, false)) return lowered;
  const std::optional<Attention> attention = forward_of(builder, node);
  if (!attention || !beats_a_nest(*attention)) return nullptr;
  return Lowered(*attention, node->shape, false)
      .forward(node->dtype, less(most_unsplit_keys, attention->keys.extent(2)));
}

Value use_flash_attention_on_gpu(Builder& builder, Value node) {
  if (const Value lowered = flash_training(builder, node, true)) return lowered;
  const std::optional<Attention> attention = forward_of(builder, node);
  if (!attention) return nullptr;
  Dim is_worth_splitting = less(kernels::keys_in_part, attention->keys.extent(2));
  // Where the number of queries varies, the kernel that takes all the keys has tall blocks, which few would not fill.
  if (is_worth_splitting != 0 && !node->shape[2].is_constant()) is_worth_splitting = 1;
  return Lowered(*attention, node->shape, true).forward(node->dtype, is_worth_splitting);
}

Value use_flash_attention_on_scratchpad(Builder& builder, Value node) {
  const std::optional<Attention> attention = forward_of(builder, node);
  if (!attention) return nullptr;
  return Lowered(*attention, node->shape, false)
      .forward(node->dtype, less(kernels::keys_in_part, attention->keys.extent(2)));
}

}  // namespace tegula::graph
