#pragma once

// Kernels that choose some of their operands' elements.

#include "tegula/kernel.hpp"

namespace tegula::kernels {

// (x [n], positions [count]): writes the positions of the `count` elements that are not 0, in order.
Kernel compaction();

// (boxes [images, 5, n], scores [images, classes, n], most [1], overlap [1], threshold [1], scratch [images, classes,
// n], chosen [images, classes, k]). A box is its least y and x, its greatest, and its area. For each image and class it
// takes the box with the highest score, drops those that share more than `overlap` of their union with it, and so on,
// `most` times; -1 follows. Of equal scores the first wins. A score counts if it is above the threshold, or that is a
// NaN.
Kernel suppression();

}  // namespace tegula::kernels
