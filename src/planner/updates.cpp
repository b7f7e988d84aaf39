#include "planner/updates.hpp"

#include <map>
#include <set>

namespace tegula::graph {
namespace {

// Whether the step only copies elements of an input to the same places in an output.
bool keeps_elements(const Step& step) {
  if (step.fused.family || step.fused.custom || step.fused.instructions.size() != 2 || step.arguments.size() != 2)
    return false;
  const Tensor &from = step.arguments[0], &to = step.arguments[1];
  return !step.writes(0) && from.storage->kind == Storage::Kind::input && to.storage->kind == Storage::Kind::output &&
         from.storage->dtype == to.storage->dtype && from.layout == to.layout;
}

// The steps that use each input, and each output.
struct Uses {
  std::map<size_t, std::set<size_t>> inputs, outputs;

  explicit Uses(const std::vector<Step>& steps) {
    for (size_t index = 0; index < steps.size(); ++index)
      for (const auto& [storage, layout] : steps[index].arguments) {
        if (storage->kind == Storage::Kind::input) inputs[storage->index].insert(index);
        if (storage->kind == Storage::Kind::output) outputs[storage->index].insert(index);
      }
  }
};

std::set<size_t> without(std::set<size_t> steps, const std::set<size_t>& others) {
  for (const size_t step : others) steps.erase(step);
  return steps;
}

}  // namespace

void find_updates(Plan& plan) {
  std::map<std::pair<size_t, size_t>, std::set<size_t>> copies;  // by the input and the output
  for (size_t index = 0; index < plan.steps.size(); ++index)
    if (const Step& step = plan.steps[index]; keeps_elements(step))
      copies[{step.arguments[0].storage->index, step.arguments[1].storage->index}].insert(index);
  if (copies.empty()) return;

  Uses uses(plan.steps);
  for (const State& state : plan.states) {
    uses.inputs.erase(state.input);
    uses.outputs.erase(state.output);
  }
  for (const auto& [ports, steps] : copies) {
    const auto [input, output] = ports;
    if (!plan.inputs[input].strides.empty() || !plan.outputs[output].strides.empty()) continue;
    if (!uses.inputs.contains(input) || !uses.outputs.contains(output)) continue;
    // All else that reads the input must be over before the output is first written. A loop nest could run those two
    // side by side, so one of the copies, which joins none, must lie between them.
    const std::set<size_t> reads = without(uses.inputs.at(input), steps),
                           writes = without(uses.outputs.at(output), steps);
    const auto between = reads.empty() ? steps.begin() : steps.upper_bound(*reads.rbegin());
    if (!reads.empty() && !writes.empty() && (between == steps.end() || *between > *writes.begin())) continue;

    const Dim is_in_place = plan.add_state({input, output, std::nullopt, 0}).is_in_place();
    for (const size_t step : steps) plan.steps[step].condition = minimum(plan.steps[step].condition, 1 - is_in_place);
    uses.inputs.erase(input);
    uses.outputs.erase(output);
  }
}

}  // namespace tegula::graph
