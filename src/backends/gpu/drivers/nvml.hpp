#pragma once

#include <string>

#include "tegula/tools.hpp"

namespace tegula::gpu {

// Adds what NVIDIA's management library says of the GPU at this PCI address. Without that library, nothing.
void read_nvml(const std::string& bus, detail::Readings& readings);

}  // namespace tegula::gpu
