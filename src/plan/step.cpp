#include <algorithm>

#include "plan/plan.hpp"

namespace tegula::graph {

using Kind = Instruction::Kind;

size_t append(Step& step, Instruction instruction) {
  step.fused.instructions.push_back(std::move(instruction));
  return step.fused.instructions.size() - 1;
}

size_t append_access(Step& step, const Tensor& tensor, std::vector<size_t> stored) {
  step.arguments.push_back(tensor);
  const Kind kind = stored.empty() ? Kind::load : Kind::store;
  return append(step, {kind, tensor.storage->dtype, std::move(stored), {}, {}, 0, step.arguments.size()});
}

void note_repeats(Step& step) {
  for (Instruction& access : step.fused.instructions) {
    if (access.kind != Kind::load && access.kind != Kind::store) continue;
    Layout& layout = step.arguments[access.argument - 1].layout;
    for (size_t axis = 0; axis < layout.rank(); ++axis) {
      // With nothing to repeat there may be nothing to read either.
      if (access.kind == Kind::load && layout.strides[axis] == 0) layout.shape[axis] = minimum(layout.shape[axis], 1);
      access.repeats.push_back(access.kind == Kind::load ? layout.strides[axis] == 0
                                                         : layout.shape[axis] != step.space[axis]);
    }
  }
}

bool is_active(const Step& step, Symbols symbols) {
  const auto writes = [&](const Instruction& instruction) {
    if (instruction.kind != Instruction::Kind::store) return false;
    return std::ranges::all_of(step.arguments[instruction.argument - 1].layout.shape,
                               [&](const Dim& extent) { return extent.evaluate(symbols) > 0; });
  };
  return step.condition.evaluate(symbols) != 0 && std::ranges::any_of(step.fused.instructions, writes);
}

Step evaluated(const Step& step, Symbols symbols) {
  const auto numbers = [&](const Dims& dims) { return to_dims(evaluate(dims, symbols)); };
  Step result{step.fused, numbers(step.space), {}, numbers(step.pads), step.axes, step.depth_is_fixed};
  for (const auto& [storage, layout] : step.arguments)
    result.arguments.push_back(
        {storage, {numbers(layout.shape), numbers(layout.strides), layout.offset.evaluate(symbols)}});
  for (size_t axis = 0; axis < result.axes.size(); ++axis) result.axes[axis].extent = result.space[axis].evaluate({});
  if (!step.origins.empty()) result.origins = {step.origins[0]};
  return result;
}

}  // namespace tegula::graph
