#pragma once

// The rewrites, each a Rule in the file of its name. pipeline.cpp puts them in order.

#include "graph/ir/rewriter.hpp"

namespace tegula::graph {

Value use_flash_attention(Builder& builder, Value node);
Value simplify_arithmetic(Builder& builder, Value node);
Value multiply_by_reciprocals(Builder& builder, Value node);
Value raise_gelu(Builder& builder, Value node);
Value scale_scores(Builder& builder, Value node);
Value compute_on_bytes(Builder& builder, Value node);
Value fold_requantisation(Builder& builder, Value node);
Value winograd_weight_gradients(Builder& builder, Value node);
Value split_k(Builder& builder, Value node);

}  // namespace tegula::graph
