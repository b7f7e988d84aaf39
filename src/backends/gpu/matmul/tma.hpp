#pragma once

// Loads by Hopper's tensor memory accelerator (TMA). One moves a box of one of the kernel's arguments, which a tensor
// map describes, into the panels of an operand in shared memory. In the IR it is a `fetch` op.

#include <unordered_map>

#include "ir/builder.hpp"

namespace tegula::gpu {

// A `fetch` op's attributes.
struct TmaLoad {
  // An axis of the tensor map. If the argument's axis is split, it is the outer part and has a `scale`, or the inner
  // part and has an `extent`.
  struct Side {
    int64_t axis, count, step;
    int64_t scale = 1, extent = 0;
  };

  explicit TmaLoad(const ir::Op& op);

  bool runs_down;
  std::vector<Side> sides;  // the contiguous axis first, then the tile's others from the last, then those it lacks
};

// Why TMA cannot do this `load`. Empty if it can.
std::string_view tma_obstacle(const ir::Module& module, const ir::Op& load);

// Needs simplify. Makes each of the loads a `fetch` into a scratch of so many slots, and a load from that.
void use_tma(ir::Module& module, const std::unordered_map<const ir::Op*, int64_t>& slots);

}  // namespace tegula::gpu
