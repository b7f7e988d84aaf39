#include "plan/softmax.hpp"

#include <algorithm>

namespace tegula::graph {

using ir::Opcode;
using Kind = Instruction::Kind;

std::optional<Softmax> find_softmax(const FusedOp& fused) {
  const std::vector<Instruction>& all = fused.instructions;
  if (fused.anchor() || fused.custom || std::ranges::count(all, Kind::store, &Instruction::kind) != 1 ||
      std::ranges::count(all, Kind::reduce, &Instruction::kind) != 2)
    return std::nullopt;
  const auto is = [&](size_t at, Opcode code) {
    return all[at].kind == Kind::elementwise && all[at].code == code && !all[at].custom;
  };
  const auto operand = [&](size_t at, size_t index) { return all[at].operands[index]; };
  const auto is_number = [&](size_t at, double number) {
    return all[at].kind == Kind::literal && to_double(all[at].literal) == number;
  };
  const auto reduces = [&](size_t at, Reduction reduction, size_t of) {
    return all[at].kind == Kind::reduce && all[at].reduction == reduction && operand(at, 0) == of;
  };

  size_t probs = std::ranges::find(all, Kind::store, &Instruction::kind)->operands[0];
  // Probabilities that are rounded to 16 bits are rounded before the division instead.
  const auto unrounded = [&](size_t at) {
    return is(at, Opcode::cast) && is_half(all[at].dtype) ? operand(at, 0) : at;
  };
  const bool clears_nan = is(probs, Opcode::select) && is_number(operand(probs, 1), 0) &&
                          is(operand(probs, 0), Opcode::ne) &&
                          all[operand(probs, 0)].operands == std::vector(2, operand(probs, 2));
  probs = unrounded(clears_nan ? operand(probs, 2) : probs);
  if (!is(probs, Opcode::div) && !is(probs, Opcode::mul)) return std::nullopt;
  const size_t raised = operand(probs, 0);
  size_t sum = operand(probs, 1);
  if (is(probs, Opcode::mul)) {
    if (!is(sum, Opcode::div) || !is_number(operand(sum, 0), 1)) return std::nullopt;
    sum = operand(sum, 1);
  }
  if (all[raised].dtype != f32 || !reduces(sum, Reduction::sum, raised) || !is(raised, Opcode::exp) ||
      !is(operand(raised, 0), Opcode::sub))
    return std::nullopt;
  const size_t shifted = operand(raised, 0), scores = operand(shifted, 0);
  return reduces(operand(shifted, 1), Reduction::max, scores) ? std::optional(Softmax{scores, clears_nan})
                                                              : std::nullopt;
}

}  // namespace tegula::graph
