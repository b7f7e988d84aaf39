#pragma once

// The rewrites, each a Rule in the file that its name starts with. pipeline.cpp puts them in order.

#include "graph/ir/rewriter.hpp"
#include "graph/ops/attention.hpp"

namespace tegula::graph {

Value raise_normalisations(Builder& builder, Value node);
Value raise_rope(Builder& builder, Value node);
Value raise_attention(Builder& builder, Value node);
Value bound_attention(Builder& builder, Value node);
Value use_flash_attention(Builder& builder, Value node);
Value use_flash_attention_on_gpu(Builder& builder, Value node);
Value use_flash_attention_on_scratchpad(Builder& builder, Value node);
Value simplify_arithmetic(Builder& builder, Value node);
Value multiply_by_reciprocals(Builder& builder, Value node);
Value sum_one_hot(Builder& builder, Value node);
Value raise_gelu(Builder& builder, Value node);
Value scale_scores(Builder& builder, Value node);
Value compute_on_bytes(Builder& builder, Value node);
Value fold_requantisation(Builder& builder, Value node);
Value raise_block_scaled(Builder& builder, Value node);
Value quantise_activations(Builder& builder, Value node);
Value winograd_weight_gradients(Builder& builder, Value node);
Value pool_planes(Builder& builder, Value node);
Value separate_pools(Builder& builder, Value node);
Value convolve_planes(Builder& builder, Value node);
Value step_recurrences(Builder& builder, Value node);
Value patches_to_matmul(Builder& builder, Value node);
Value unfold_windows(Builder& builder, Value node);
Value keep_row_order(Builder& builder, Value node);
Value merge_batches(Builder& builder, Value node);
Value multiply_rows(Builder& builder, Value node);
Value split_k(Builder& builder, Value node);
Value split_k_on_gpu(Builder& builder, Value node);
Value sink_reshapes(Builder& builder, Value node);

// A scale may move from the keys to their products if it is at least this. Those are larger meanwhile by its inverse.
inline constexpr double gentlest_scale = 1.0 / 64;

// Whether the forward kernel takes its types, its scale and the sizes of its heads.
bool suits_flash_attention(const ops::Attention& attention);

}  // namespace tegula::graph
