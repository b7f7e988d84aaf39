#pragma once

// Refuses what the host's memory cannot hold, before any of it is computed or allocated.

#include <vector>

#include "plan/plan.hpp"

namespace tegula::graph {

// For the constants that planning would compute.
void check_folding(const Graph& graph);

// Of new buffers for all the outputs.
double output_bytes(const Plan& plan, Symbols symbols);

// The activations that no loop nest can keep to itself. They are known before any kernel is scheduled or compiled.
class StoredActivations {
 public:
  explicit StoredActivations(const Plan& plan);

  // Names the node that makes the largest. `held` is the size of the arena that it would replace.
  void check(Symbols symbols, int64_t held) const;

 private:
  std::vector<std::pair<Dim, const Step*>> distinct_;  // the bytes, and a step that writes so many
};

}  // namespace tegula::graph
