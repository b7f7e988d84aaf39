#pragma once

#include "backends/gpu/dialect.hpp"
#include "backends/gpu/program.hpp"
#include "ir/ir.hpp"
#include "ir/remarks.hpp"

namespace tegula::gpu {

// The program's code is CUDA C++ or OpenCL C. Each faster way of loading operands that it could not use adds a remark.
Program generate(const ir::Module& traced, Dialect dialect, ir::Remarks* remarks = nullptr);

}  // namespace tegula::gpu
