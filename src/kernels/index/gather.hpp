#pragma once

#include "kernels/epilogue.hpp"

namespace tegula::kernels {

// The tile of the result that one task makes: a run along its last axis.
Shape schedule_gather(const Shape& result, bool last_is_fixed);

// Traces a look-up in `data`, [outer, n, inner] or [outer, n], along n. `result` is [outer, indices' extents...,
// inner], and gives only its extents. A negative index counts from the end, and one out of range fails a check.
void take(const View& data, const View& indices, const View& result, const Shape& tile, const Epilogue& finish);

}  // namespace tegula::kernels
