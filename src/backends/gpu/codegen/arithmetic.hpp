#pragma once

// Element-wise ops as C expressions. Operands are names, literals or subscripts, which may be repeated.

#include "backends/gpu/ir/source.hpp"
#include "ir/ops.hpp"

namespace tegula::gpu {

Text literal(Word word, DType type);
// `type` is that of the last operand.
Text arithmetic(ir::Opcode code, DType type, const Texts& operands);
Text cast(const Text& value, DType from, DType to);
// Between a type and the unsigned one of its size.
Text bits_of(const Text& value, DType type);
Text from_bits(const Text& bits, DType type);

}  // namespace tegula::gpu
