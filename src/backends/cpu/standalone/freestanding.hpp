#pragma once

#include "backends/cpu/codegen/emitter.hpp"

namespace tegula::cpu {

// Replaces all in the module that LLVM would leave to the C library or to the compiler's own.
void make_freestanding(LLVMModuleRef module, const Machine& machine);

}  // namespace tegula::cpu
