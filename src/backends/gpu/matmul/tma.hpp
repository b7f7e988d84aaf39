#pragma once

// Loads by Hopper's tensor memory accelerator (TMA). One moves a box of one of the kernel's arguments, which a tensor
// map describes, into the panels of an operand in shared memory. In the IR it is a `fetch` op.

#include "ir/builder.hpp"

namespace tegula::gpu {

// A `fetch` op's attributes.
struct TmaLoad {
  struct Side {
    int64_t axis, count, step;
  };

  explicit TmaLoad(const ir::Op& op);

  bool runs_down;
  std::vector<Side> sides;  // the contiguous axis first, then the tile's others from the last, then those it lacks
};

// Builds the fetch of a tile that covers `source`, or throws a device error.
void build_tma_load(ir::Builder& build, const ir::Module& module, ir::Value* slots, ir::Value* source);

}  // namespace tegula::gpu
