#pragma once

#include <span>
#include <vector>

#include "ir/ir.hpp"

namespace tegula::interp {

// A tile's elements in row-major order.
using Elements = std::vector<Word>;

// The result of an op that only computes a tile from tiles.
Elements compute(const ir::Op& op, std::span<const Elements* const> operands);

// `ir::evaluate` for two operands of the result's type.
Word combine(ir::Opcode code, DType type, Word a, Word b);

}  // namespace tegula::interp
