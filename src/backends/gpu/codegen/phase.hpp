#pragma once

#include "backends/gpu/ir/source.hpp"
#include "backends/gpu/program.hpp"
#include "ir/ir.hpp"

namespace tegula::gpu {

// Of a lowered module.
std::vector<Argument> arguments_of(const ir::Module& module);
// Adds the kernel's shape and its tensor maps to the program.
Kernel lower_phase(Source& out, const ir::Module& module, const ir::Op& phase, Program& program);

}  // namespace tegula::gpu
