#pragma once

// The instructions that a standalone program may use. It is compiled for its architecture's baseline and for these
// alone, so that it can test for every one.

#include "backends/cpu/codegen/emitter.hpp"

namespace tegula::cpu {

class Features {
 public:
  // Those of the machine that the kernels in the module can have a use for.
  Features(const Machine& machine, LLVMModuleRef module);

  // Lets the functions that the module has by now use them, and tunes those for the machine.
  void grant(LLVMModuleRef module) const;
  // Whether the processor and the system allow them all. It needs only the baseline.
  Reg test(const Emitter& out) const;

 private:
  Reg test_x86(const Emitter& out) const;
  bool has(std::string_view name) const;

  const Machine& machine_;
  std::vector<std::string_view> names_;
};

Machine baseline_of(Machine machine);

}  // namespace tegula::cpu
