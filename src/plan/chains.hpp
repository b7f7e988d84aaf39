#pragma once

// A chain is a run of steps of which any neighbours might share a loop nest.

#include <span>
#include <vector>

#include "plan/plan.hpp"

namespace tegula::graph {

// Moves steps, as far as their dependences allow, next to those that they could merge with.
void gather_chains(std::vector<Step>& steps);
// The layers of a model fall into equal chains.
std::vector<std::span<const Step>> split_chains(std::span<const Step> steps);

}  // namespace tegula::graph
