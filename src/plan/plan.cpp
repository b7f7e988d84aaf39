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

bool is_active(const Step& step, Symbols symbols) { return activity_of(step).evaluate(symbols) != 0; }

Dim activity_of(const Step& step) {
  Dim writes = 0;
  for (size_t index = 0; index < step.arguments.size(); ++index) {
    if (!step.writes(index)) continue;
    Dim has_elements = 1;
    for (const Dim& extent : step.arguments[index].layout.shape) has_elements = minimum(has_elements, less(0, extent));
    writes = maximum(writes, has_elements);
  }
  return minimum(step.condition, writes);
}

void for_each_dim(Step& step, const std::function<void(Dim&)>& change) {
  std::ranges::for_each(step.space, change);
  std::ranges::for_each(step.pads, change);
  change(step.condition);
  for (auto& [storage, layout] : step.arguments) {
    std::ranges::for_each(layout.shape, change);
    std::ranges::for_each(layout.strides, change);
    change(layout.offset);
  }
}

Shape Plan::completed(Shape values) const {
  values.resize(symbol_count());
  for (const State& state : states) values[state.first_symbol + 1] = state.extent.evaluate(values);
  return values;
}

const State& Plan::add_state(State state) {
  const auto alike = std::ranges::find_if(states, [&](const State& other) {
    return other.axis == state.axis && other.extent == state.extent &&
           inputs[other.input].shape == inputs[state.input].shape;
  });
  state.first_symbol = alike != states.end() ? alike->first_symbol : symbol_count();
  if (alike == states.end()) own_symbols += 2;
  return states.emplace_back(std::move(state));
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
