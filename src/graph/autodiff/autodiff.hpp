#pragma once

// Reverse-mode automatic differentiation (autodiff), for every front end.

#include <functional>
#include <vector>

#include "graph/ir/builder.hpp"

namespace tegula::graph::autodiff {

// `forward` builds a floating result from inputs, and `gradient` is the gradient of that result. Gives the gradient of
// each input that is `wanted`, which must be floating, and a null for each of the others. An input that is not wanted
// may be null.
Values gradients(Builder& builder, Values inputs, const std::vector<bool>& wanted, Value gradient,
                 const std::function<Value(const Values&)>& forward);

}  // namespace tegula::graph::autodiff
