#pragma once

// Turns scalar code into tile ops, with one lane for each trip of a loop or each work-item.

#include "ir/remarks.hpp"
#include "tegula/target.hpp"

namespace tegula::passes {

// All that the vectoriser knows of a device.
struct VectorUnit {
  explicit VectorUnit(const Target& target);

  int64_t lanes;
  int64_t width;        // the trips of a loop that run together: several vectors, to hide the latency of each op
  int64_t most_items;   // that run together, unless they must meet
  int64_t group_cores;  // among which a work-group may be shared out
  int64_t alignment;    // bytes
  bool reads_exactly;   // whether a lane that is off must not read memory which the kernel may write
};

// Each file's header comment says what its pass needs and guarantees.
ir::Remarks vectorise_loops(ir::Module& module, const VectorUnit& unit);
ir::Remarks lower_items(ir::Module& module, const VectorUnit& unit);
// Both, with a remark for every loop.
ir::Remarks vectorise(ir::Module& module, const VectorUnit& unit);

}  // namespace tegula::passes
