#pragma once

#include "tegula/tegula.hpp"

namespace tegula::kernels {

// The type of the integers that stand for elements of this type while they are sorted.
DType sort_key_type(DType type);

// A kernel that sorts each row of `x`, [rows, n], and keeps the first k. It writes those, [rows, k], and their i64
// positions in the row. Its last two parameters are room to work in, both [rows, 2, n]: for keys, and for i64.
//
// Equal elements keep their order. The two zeros are equal, and a NaN is greater than any number.
Kernel sort_kernel(bool descending);

}  // namespace tegula::kernels
