#pragma once

#include "backends/gpu/codegen/source.hpp"
#include "backends/gpu/program.hpp"
#include "ir/ir.hpp"

namespace tegula::gpu {

// Those that run a task, if the phase has no gang and no call.
int64_t threads_for(const Dialect& dialect, const ir::Op& phase);
// Of a lowered module.
std::vector<Argument> arguments_of(const ir::Module& module);
// Adds the phase's kernel to the program.
void emit_phase(Source& out, const ir::Module& module, const ir::Op& phase, Program& program);

}  // namespace tegula::gpu
