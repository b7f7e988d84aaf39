#pragma once

// Decides, for one run, which states are updated in place, and which of the buffers the kernels can use as they are.

#include <span>
#include <vector>

#include "plan/plan.hpp"

namespace tegula::graph {

// Any other buffer gets a double that lies as its port says, and is copied from it or to it.
struct UsedAsItIs {
  std::vector<bool> inputs, outputs;
};

// Makes the outputs of a run on the host. If `may_append`, those that grow start with their inputs where that changes
// nothing that the caller holds. `symbols` are complete.
std::vector<Buffer> new_outputs(const Plan& plan, const Shape& symbols, std::span<const Buffer> inputs,
                                bool may_append);

// Sets the states' symbols. Outputs that are new overlap nothing but their own inputs.
UsedAsItIs settle_states(const Plan& plan, Shape& symbols, std::span<const Buffer> inputs,
                         std::span<const Buffer> outputs, bool outputs_are_new);

}  // namespace tegula::graph
