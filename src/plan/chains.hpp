#pragma once

// A chain is a run of steps of which any neighbours might share a loop nest.

#include <span>
#include <vector>

#include "plan/plan.hpp"

namespace tegula::graph {

// Moves steps, as far as their dependences allow, next to those that they could merge with.
void gather_chains(std::vector<Step>& steps);
std::vector<std::span<const Step>> split_chains(std::span<const Step> steps);

using Storages = std::vector<const Storage*>;

// Those that the steps use, in the order in which they first do.
Storages storages_of(std::span<const Step> steps);

struct Chain {
  std::span<const Step> steps;
  Storages storages;
  // Chains of one kind differ only in their storages, as the layers of a model do, and are scheduled once.
  size_t kind = 0;
};

// The kinds are numbered from 0, in the order in which they first come.
std::vector<Chain> chains_of(const Plan& plan);

// Whether, for some extents, one block of a GPU's threads could run it in the time that a launch takes.
bool may_be_tiny(const Step& step);

}  // namespace tegula::graph
