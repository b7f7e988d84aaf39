#pragma once

#include "backends/cpu/abi.hpp"
#include "backends/cpu/machine.hpp"
#include "backends/cpu/toolchain.hpp"

namespace tegula::cpu {

struct Generated {
  std::string bytes;
  std::vector<GangShape> phases;
  int64_t workspace_bytes = 0;  // enough for any phase, and all the tasks of a gang
};

using Context = std::unique_ptr<LLVMOpaqueContext, void (*)(LLVMContextRef)>;
Context new_context();

ir::Module lowered_for(const ir::Module& module, const Machine& machine);
// Adds its functions and phases to the LLVM module. The result has no bytes.
Generated emit_kernel(LLVMModuleRef target, const Machine& machine, const ir::Module& lowered);
Generated generate(const ir::Module& module, const Machine& machine, Output output);
// Of its phases' symbols. Only with line information has it the kernel's name, as only then is code not shared.
std::string symbol_prefix(const ir::Module& module, const Machine& machine);

}  // namespace tegula::cpu
