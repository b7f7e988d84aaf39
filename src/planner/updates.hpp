#pragma once

#include "plan/plan.hpp"

namespace tegula::graph {

// Finds the outputs that start as a copy of an input, or of parts of it, and adds them to the plan's states. Those
// copies are then left out of a run in which the two are one buffer. The steps must be in their final order.
void find_updates(Plan& plan);

}  // namespace tegula::graph
