#pragma once

// Passes on the tile IR that only a GPU needs.

#include "ir/ir.hpp"

namespace tegula::gpu {

// Makes constants of what Parameter::fixed gives. Strides appear only with lower-views, so it runs after that too.
void use_fixed_numbers(ir::Module& module);

// Needs simplify. Of equal loads from memory that the kernel never writes, a block keeps the first.
void share_loads(ir::Module& module);

// Needs lower-views. Moves the vectors that an epilogue broadcasts, such as a bias, to before the task's first fetch.
// Their loads then overlap the matmul.
void hoist_vectors(ir::Module& module);

}  // namespace tegula::gpu
