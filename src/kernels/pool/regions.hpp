#pragma once

#include "tegula/tegula.hpp"

namespace tegula::kernels {

// A kernel that pools bilinear samples over the bins of regions. It takes `x` [images, H, W, C]; each region's image;
// and its start, a bin's size and the number of samples in a bin, all [regions, 2] with the column first. It writes
// [regions, rows of bins, columns of bins, C]: the samples' mean, or else the greatest of their weighted corners.
Kernel regions_kernel(bool takes_maximum);

}  // namespace tegula::kernels
