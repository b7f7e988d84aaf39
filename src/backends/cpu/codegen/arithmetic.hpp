#pragma once

#include "backends/cpu/codegen/emitter.hpp"

namespace tegula::cpu {

// One element-wise op on scalars or vectors, as ir::evaluate defines it. `type` is the last operand's.
Reg arithmetic(const Emitter& out, ir::Opcode code, DType type, const Regs& operands);
Reg cast(const Emitter& out, Reg value, DType from, DType to, int64_t lanes);

}  // namespace tegula::cpu
