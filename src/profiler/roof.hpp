#pragma once

// The two limits of a real device's roofline: what Tegula's own kernels reach there, measured now.

#include "tegula/device.hpp"

namespace tegula::profiler {

// Of a large product of matrices of this type.
double measure_operations_per_second(const Device& device, DType type);
// Of reading a buffer that is larger than the caches.
double measure_bytes_per_second(const Device& device);

}  // namespace tegula::profiler
