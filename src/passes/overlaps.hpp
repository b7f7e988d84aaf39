#pragma once

// Which of a loop's loads and stores can overlap with its other trips.

#include "passes/staging.hpp"

namespace tegula::passes {

struct Overlaps {
  struct Store {
    const ir::Op* op;
    const ir::Value* memory;
    bool trips_are_apart;  // trips that can be in flight together write different elements of that memory
  };

  // All are ops of the loop's own block, in order.
  std::vector<const ir::Op*> loads;      // may start during an earlier trip
  std::vector<const ir::Op*> positions;  // make those loads' operands from the index and invariants, or name the task
  std::vector<Store> stores;             // may end during a later trip, if those to one memory keep their order
};

// Considers only the loads and stores that are `wanted`.
Overlaps find_overlaps(const ir::Op& loop, const ir::Module& module, const std::function<bool(const ir::Op&)>& wanted);

}  // namespace tegula::passes
