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

// The gradient of a max pool's image, [images, channels, height, width], given what the pool gives with argmax. Then
// the image itself need not be kept.
Value unpooled(Builder& builder, Value gradient, Value winners, const std::vector<WindowAxis>& window,
               const Dims& shape);

}  // namespace tegula::graph::autodiff
