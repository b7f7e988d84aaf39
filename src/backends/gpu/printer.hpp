#pragma once

#include "backends/gpu/dialect.hpp"
#include "backends/gpu/ir/kernel.hpp"

namespace tegula::gpu {

// As CUDA C++ or OpenCL C, in the words of the dialect's prelude.
Text print(const Kernel& kernel, const Dialect& dialect);

}  // namespace tegula::gpu
