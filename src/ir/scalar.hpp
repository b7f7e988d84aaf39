#pragma once

#include <span>

#include "ir/ir.hpp"

namespace tegula::ir {

// One element of an element-wise or maths op: the definition that the interpreter, constant folding and the host share.
// `operand` is the type of the last operand. Maths functions are computed in double or better and rounded once.
Word evaluate(Opcode code, DType operand, DType result, std::span<const Word> operands);

// How often a `loop` runs. No overflow: the index never passes `end`.
uint64_t trip_count(int64_t begin, int64_t end, int64_t step);

}  // namespace tegula::ir
