#pragma once

// Element-wise functions that the IR has no op for. Widen a 16-bit float first, so that only the result is rounded.

#include "graph/ops/tensor.hpp"

namespace tegula::graph::ops {

// Both avoid the cancellation near 0. The first gives NaN for an infinity.
Tensor log_of_one_plus(Tensor x);
Tensor exp_minus_one(Tensor x);

Tensor tan(Tensor x);
Tensor asin(Tensor x);
Tensor acos(Tensor x);
Tensor atan(Tensor x);
Tensor sinh(Tensor x);
Tensor cosh(Tensor x);
Tensor asinh(Tensor x);
Tensor acosh(Tensor x);
Tensor atanh(Tensor x);

Tensor softplus(Tensor x);
Tensor mish(Tensor x);
Tensor gelu_by_tanh(Tensor x);

// With the sign of `x`, as C's fmod and % give it. It is unsupported for f64.
Tensor truncated_remainder(Tensor x, Tensor y);
// The base is an integer, and the exponent may be of any type.
Tensor integer_power(Tensor base, Tensor exponent);
// A tensor whose elements compare the other way round, so that its argmax is the argmin of `x`.
Tensor in_reverse_order(Tensor x);

}  // namespace tegula::graph::ops
