#pragma once

#include "backends/gpu/dialect.hpp"
#include "backends/gpu/program.hpp"
#include "ir/ir.hpp"

namespace tegula::gpu {

// The program's code is CUDA C++ or OpenCL C.
Program generate(const ir::Module& module, const Dialect& dialect);

}  // namespace tegula::gpu
