#include "aot/calls.hpp"

#include <algorithm>

#include "exec/binder.hpp"
#include "plan/chains.hpp"
#include "schedule/scheduler.hpp"

namespace tegula::aot {
namespace {

using graph::Merged;
using graph::ScheduledKernel;
using graph::Step;
using graph::Tensor;

void replace_dims(Step& step, const std::function<Dim(const Dim&)>& replace) {
  const auto replace_all = [&](Dims& dims) { std::ranges::transform(dims, dims.begin(), replace); };
  replace_all(step.space);
  replace_all(step.pads);
  step.condition = replace(step.condition);
  for (Tensor& tensor : step.arguments) {
    replace_all(tensor.layout.shape);
    replace_all(tensor.layout.strides);
    tensor.layout.offset = replace(tensor.layout.offset);
  }
}

// What graph::is_active says, as a condition.
Dim activity_of(const Step& step) {
  Dim writes = 0;
  for (size_t index = 0; index < step.arguments.size(); ++index) {
    Dim has_elements = step.writes(index) ? 1 : 0;
    for (const Dim& extent : step.arguments[index].layout.shape) has_elements = minimum(has_elements, less(0, extent));
    writes = maximum(writes, has_elements);
  }
  return minimum(step.condition, writes);
}

// Evaluated, with each extent at its greatest, though no one point may have them all. A template's tiles suit any
// extents up to those that it was scheduled for.
Step largest(const Step& step, const Box& box) {
  const auto greatest = [&](Dims dims) {
    for (Dim& extent : dims)
      if (!extent.is_constant()) extent = std::max<int64_t>(box.greatest(extent), 1);
    return dims;
  };
  Step result = evaluated(step, box.corner());
  result.space = greatest(step.space);
  for (size_t axis = 0; axis < result.axes.size(); ++axis) result.axes[axis].extent = result.space[axis].evaluate({});
  for (size_t index = 0; index < step.arguments.size(); ++index)
    result.arguments[index].layout.shape = greatest(step.arguments[index].layout.shape);
  return result;
}

Merged merge_everywhere(std::span<const Step> steps) {
  if (std::ranges::any_of(steps, [](const Step& step) { return step.condition != 1; }))
    return {"one of them does not always run"};
  // They could go side by side, and the scheduler would take columns that are equal at their greatest for equal.
  const auto multiplies = [](const Step& step) { return step.fused.anchor() == graph::Op::matmul; };
  const auto varies = [](const Step& step) { return !step.space.back().is_constant(); };
  if (std::ranges::all_of(steps, multiplies) && std::ranges::any_of(steps, varies)) return {"their columns vary"};
  return merge(steps);
}

// A nest keeps its number of tasks as its rows get fewer.
Dims numbers_of(const ScheduledKernel& scheduled, const Box& box) {
  const Step& last = scheduled.stages.back();
  if (!scheduled.nest) return {last.pads[0], last.pads[1], 0};
  const Dim& rows = last.space[scheduled.nest->outer];
  if (rows.is_constant()) return {scheduled.division.band, scheduled.division.strip, scheduled.division.parts};
  const Dim strip = ceil_div(rows, tegula::ceil_div(box.greatest(rows), scheduled.division.strip));
  return {scheduled.nest->scratches.empty() ? strip : minimum(strip, scheduled.nest->tallest_band), strip,
          scheduled.division.parts};
}

// As KernelLibrary::bind lays the arguments out.
Call call_of(ScheduledKernel scheduled, const Box& box, graph::KernelLibrary& kernels) {
  for (size_t stage = 0; stage < scheduled.stages.size(); ++stage) {
    const Step& step = scheduled.stages[stage];
    if (auto* rows = std::get_if<kernels::RowSchedule>(&scheduled.schedules[stage]))
      for (size_t axis = 0; axis < step.axes.size(); ++axis)
        rows->ragged |= step.axes[axis].reduced && !step.space[axis].is_constant();
  }
  Call call{.kernel = &kernels.kernel(scheduled), .condition = scheduled.stages[0].condition};
  const bool is_custom = scheduled.stages[0].fused.custom != nullptr;
  if (!is_custom)
    for (const Dim& number : numbers_of(scheduled, box)) call.operands.emplace_back(number);
  const auto extents_only = [](const Dims& shape) { return Tensor{nullptr, {shape, Dims(shape.size())}}; };
  for (size_t stage = 0; stage < scheduled.stages.size(); ++stage) {
    const Step& step = scheduled.stages[stage];
    if (!is_custom) call.operands.emplace_back(extents_only(step.space));
    for (size_t index = 0; index < step.arguments.size(); ++index) {
      const Tensor& tensor = step.arguments[index];
      call.operands.emplace_back(scheduled.is_in_scratch(stage, index) ? extents_only(tensor.layout.shape) : tensor);
    }
  }
  return call;
}

std::vector<ScheduledKernel> choose(std::span<const Step> chain, const Box& box, graph::Scheduler& scheduler) {
  std::vector<Step> steps, sized;
  for (Step step : chain) {
    replace_dims(step, [&](const Dim& dim) { return box.narrowed(dim); });
    step.condition = activity_of(step);
    if (step.condition == 0) continue;
    sized.push_back(largest(step, box));
    steps.push_back(std::move(step));
  }
  std::vector<ScheduledKernel> choices = scheduler.choose(sized, [&](std::span<const Step> part) {
    Merged merged = merge_everywhere(std::span(steps).subspan(part.data() - sized.data(), part.size()));
    if (merged.obstacle.empty())
      for (Step& stage : merged.stages) stage = largest(stage, box);
    return merged;
  });
  std::span<const Step> rest = steps;
  for (ScheduledKernel& scheduled : choices) {
    scheduled.stages = scheduled.nest ? merge(rest.first(scheduled.stages.size())).stages : std::vector{rest[0]};
    rest = rest.subspan(scheduled.stages.size());
  }
  return choices;
}

}  // namespace

void drop_kv_caches(graph::Plan& plan) {
  if (plan.kv_caches.empty()) return;
  const auto value_of = [&](const Dim& symbol) -> Dim {
    const size_t index = symbol.symbol_index().value();
    if (index < plan.symbols.size()) return symbol;
    const graph::KvCache& cache = plan.kv_caches[(index - plan.symbols.size()) / 2];
    return (index - plan.symbols.size()) % 2 == 0 ? plan.outputs[cache.output].shape[cache.axis] : 0;
  };
  for (Step& step : plan.steps) replace_dims(step, [&](const Dim& dim) { return dim.substituted(value_of); });
  plan.kv_caches.clear();
}

std::vector<Call> calls_in(const Box& box, const graph::Plan& plan, graph::KernelLibrary& kernels, const Device& device,
                           bool merges) {
  graph::Scheduler scheduler(device, weight_bytes_of(plan), merges);
  std::vector<Call> calls;
  for (const std::span<const Step> chain : graph::split_chains(plan.steps))
    for (ScheduledKernel& scheduled : choose(chain, box, scheduler))
      calls.push_back(call_of(std::move(scheduled), box, kernels));
  return calls;
}

}  // namespace tegula::aot
