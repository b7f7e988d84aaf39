#include "planner/rounding.hpp"

namespace tegula::graph {
namespace {

// Its result jumps. So in effect does that of a sine, since 16 bits cannot tell large angles apart.
bool magnifies(const Instruction& instruction) {
  using enum ir::Opcode;
  if (instruction.kind == Instruction::Kind::reduce) return instruction.reduction == Reduction::argmax;
  if (instruction.kind != Instruction::Kind::elementwise) return false;
  return instruction.custom || !is_float(instruction.dtype) ||
         std::ranges::count(std::array{floor, ceil, round, rem, sin, cos}, instruction.code) > 0;
}

}  // namespace

void keep_telling_roundings(FusedOp& fused) {
  std::vector<bool> tells(fused.instructions.size());
  for (size_t index = tells.size(); index-- > 0;) {
    Instruction& instruction = fused.instructions[index];
    if (tells[index]) instruction.skips_rounding = false;
    if (tells[index] || magnifies(instruction))
      for (const size_t operand : instruction.operands) tells[operand] = true;
  }
}

}  // namespace tegula::graph
