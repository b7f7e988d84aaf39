#pragma once

// The maths functions as formulas, for f32 and f64. Each computes in its own type, since some GPUs have no f64.

#include "passes/maths/term.hpp"

namespace tegula::passes::maths {

Term exp(Term x);
// The low part must be small beside 1 wherever the result is neither 0 nor infinite.
Term exp(const Pair& x);
Term tanh(Term x);
Term erf(Term x);
Term sigmoid(Term x);
Term gelu(Term x);
// For f32, from the `exp` op.
Term rough_sigmoid(Term x);
Term rough_tanh(Term x);
Term rough_gelu(Term x);

Term log(Term x);
Term log2(Term x);
Term log10(Term x);
Term pow(Term base, Term exponent);

// Without a branch, every angle pays for the reduction that only large ones need.
Term sin(Term x, bool may_branch);
Term cos(Term x, bool may_branch);

}  // namespace tegula::passes::maths
