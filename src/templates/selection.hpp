#pragma once

// Kernels that choose some of their operands' elements. Each result has room for them all.

#include "tegula/kernel.hpp"

namespace tegula::templates {

// (mask [n], positions [n], count [1]): the first `count` positions are those where the mask holds, in order.
Kernel compaction();

// (boxes [images, 5, n], scores [images, classes, n], most [1], overlap [1], alive [images, classes, n],
// chosen [images, classes, k]). A box is its least y and x, its greatest, and its area. For each image and class it
// takes the box with the highest score, drops those that share more than `overlap` of their union with it, and so on,
// `most` times. Of equal scores the first wins, and a NaN never does. -1 follows the last that is chosen; `alive` is
// scratch.
Kernel suppression();

}  // namespace tegula::templates
