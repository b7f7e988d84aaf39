#include "planner/literals.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "plan/kernel_library.hpp"
#include "planner/weights.hpp"

namespace tegula::graph {
namespace {

// So many kernels that differ in one constant are still compiled apart.
constexpr size_t most_variants = 4;

// The code for a power depends on a constant operand, and so might its last bit.
bool may_be_passed(const FusedOp& fused, size_t index) {
  const auto raises_it = [&](const Instruction& user) {
    return user.code == ir::Opcode::pow && std::ranges::count(user.operands, index) > 0;
  };
  return fused.instructions[index].kind == Instruction::Kind::literal &&
         std::ranges::none_of(fused.instructions, raises_it);
}

FusedOp without_literals(FusedOp fused) {
  for (size_t index = 0; index < fused.instructions.size(); ++index)
    if (may_be_passed(fused, index)) fused.instructions[index].literal = 0;
  return fused;
}

void pass_as_argument(Step& step, size_t index) {
  Instruction& literal = step.fused.instructions[index];
  const size_t rank = step.space.size();
  step.arguments.push_back(
      constant_tensor(buffer_of({literal.literal}, literal.dtype, {}), {Dims(rank, 1), Dims(rank)}));
  literal = {.kind = Instruction::Kind::load,
             .dtype = literal.dtype,
             .argument = step.arguments.size(),
             .repeats = std::vector(rank, true)};
}

}  // namespace

void pass_varying_literals(std::vector<Step>& steps) {
  std::map<FusedOp, std::vector<Step*>> alike;
  for (Step& step : steps) alike[without_literals(step.fused)].push_back(&step);
  for (const auto& [common, members] : alike)
    for (size_t index = 0; index < common.instructions.size(); ++index) {
      if (!may_be_passed(common, index)) continue;
      std::set<Word> values;
      for (const Step* step : members) values.insert(step->fused.instructions[index].literal);
      if (values.size() <= most_variants) continue;
      for (Step* step : members) pass_as_argument(*step, index);
    }
}

}  // namespace tegula::graph
