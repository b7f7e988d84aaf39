#pragma once

// Chooses the loops to vectorise: at most one of each nest.

#include <unordered_map>

#include "passes/vectorise/dependences.hpp"
#include "passes/vectorise/vectorise.hpp"

namespace tegula::passes {

struct LoopPlan {
  int64_t width = 0;
  std::vector<Recurrence> recurrences;
  std::vector<Dependences::Check> checks;
};

struct LoopPlans {
  std::unordered_map<const ir::Op*, LoopPlan> chosen;
  ir::Remarks remarks;  // for each loop outside work-items
};

// Whether the op is a counted loop that has no tile but scalars.
bool is_scalar_loop(const ir::Op& op);
LoopPlans plan_loops(const ir::Module& module, const VectorUnit& unit);

}  // namespace tegula::passes
