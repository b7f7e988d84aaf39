#pragma once

// A GPU is seldom full to the end of a kernel, and a small kernel never fills it. Steps that share nothing, such as the
// projections of queries, keys and values, can use what each other leaves idle.

#include "plan/plan.hpp"

namespace tegula::graph {

// Moves steps up beside earlier ones that they are independent of, and sets each step's wave. The plan has its states.
void form_waves(Plan& plan);

}  // namespace tegula::graph
