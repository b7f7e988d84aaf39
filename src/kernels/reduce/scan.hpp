#pragma once

#include "kernels/epilogue.hpp"

namespace tegula::kernels {

// One step's tile of the result, [outer, n, inner].
Shape schedule_scan(const Shape& result, bool inner_is_fixed);

// Traces the inclusive sums of `x`, [outer, n, inner], along n.
void scan(const View& x, const Shape& tile, const Epilogue& finish);

// A kernel of `x`, [n, inner], and its inclusive products along n.
Kernel products_kernel();

}  // namespace tegula::kernels
