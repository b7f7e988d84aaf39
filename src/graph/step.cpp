#include <algorithm>

#include "graph/plan.hpp"

namespace tegula::graph {

bool is_active(const Step& step, Symbols symbols) {
  const auto writes = [&](const Instruction& instruction) {
    if (instruction.kind != Instruction::Kind::store) return false;
    return std::ranges::all_of(step.arguments[instruction.argument - 1].layout.shape,
                               [&](const Dim& extent) { return extent.evaluate(symbols) > 0; });
  };
  return step.condition.evaluate(symbols) != 0 && std::ranges::any_of(step.recipe.instructions, writes);
}

Step evaluated(const Step& step, Symbols symbols) {
  const auto numbers = [&](const Dims& dims) { return to_dims(evaluate(dims, symbols)); };
  Step result{step.recipe, numbers(step.space), {}, numbers(step.pads), step.axes, step.depth_is_fixed};
  for (const auto& [storage, layout] : step.arguments)
    result.arguments.push_back(
        {storage, {numbers(layout.shape), numbers(layout.strides), layout.offset.evaluate(symbols)}});
  for (size_t axis = 0; axis < result.axes.size(); ++axis) result.axes[axis].extent = result.space[axis].evaluate({});
  if (!step.origins.empty()) result.origins = {step.origins[0]};
  return result;
}

}  // namespace tegula::graph
