#pragma once

#include <span>
#include <vector>

#include "ir/ir.hpp"

namespace tegula::interp {

// A tile's elements in row-major order.
using Elements = std::vector<Word>;
using Operands = std::span<const Elements* const>;

// Runs an op that only computes a tile from tiles. `result` already has its size.
void compute(const ir::Op& op, Operands operands, Elements& result);

// `ir::evaluate` for two operands of the result's type.
Word combine(ir::Opcode code, DType type, Word a, Word b);

}  // namespace tegula::interp
