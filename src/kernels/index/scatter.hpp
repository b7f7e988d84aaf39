#pragma once

#include <optional>

#include "kernels/reduce/reduction.hpp"

namespace tegula::kernels {

// A kernel of `data` [outer, n, inner], `indices` [m], `updates` [outer, m, inner] and a result like `data`. Each
// update in turn replaces the row that its index names, or is combined with it. A negative index counts from the end,
// and one out of range fails a check. A task takes `width` of the inner elements; 1 means that there are no more.
Kernel scatter_kernel(std::optional<Reduction> reduction, std::int64_t width);

}  // namespace tegula::kernels
