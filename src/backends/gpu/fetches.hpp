#pragma once

// What Hopper's copy engine can move: a box of one of the kernel's arguments, into the panels of an operand.

#include "ir/builder.hpp"

namespace tegula::gpu {

// A `fetch` op's attributes.
struct Fetch {
  struct Side {
    int64_t axis, count, step;
  };

  explicit Fetch(const ir::Op& op);

  bool runs_down;
  std::vector<Side> sides;  // the contiguous axis first, then the tile's others from the last, then those it lacks
};

// Builds the fetch of a tile that covers `source`, or throws a device error.
void build_fetch(ir::Builder& build, const ir::Module& module, ir::Value* slots, ir::Value* source);

}  // namespace tegula::gpu
