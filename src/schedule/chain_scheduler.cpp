// The cost model works on numbers, and a kernel must be right for all the extents in its box. So each step has two
// forms here. The one with formulas decides what is legal, and the one at its largest decides what is fast.

#include "schedule/chain_scheduler.hpp"

#include <algorithm>
#include <set>

namespace tegula::graph {
namespace {

// An extent that has no bound is taken to be at least this, so that no tile is made for just one row.
constexpr int64_t least_typical_extent = 16;

// Of the constants that a run goes through.
double weight_bytes_of(const Plan& plan) {
  double bytes = 0;
  std::set<const Storage*> weights;
  for (const Step& step : plan.steps)
    for (const auto& [storage, layout] : step.arguments)
      if (storage->data && !step.fused.traits().reads_sparsely && weights.insert(storage.get()).second)
        bytes += double(storage->data->size() * bytes_of(storage->dtype));
  return bytes;
}

// Evaluated, with each extent at its greatest, though no one point may have them all. A template's tiles suit any
// extents up to those that it was scheduled for.
Step largest(const Step& step, const Box& box) {
  const auto greatest = [&](Dims dims) {
    for (Dim& extent : dims) {
      if (extent.is_constant()) continue;
      extent = box.is_everything() ? std::max(extent.evaluate(box.sample()), least_typical_extent)
                                   : std::max<int64_t>(box.greatest(extent), 1);
    }
    return dims;
  };
  Step result = evaluated(step, box.sample());
  result.condition = step.condition;
  result.space = greatest(step.space);
  result.is_bounded = !box.is_everything();
  for (size_t axis = 0; axis < result.axes.size(); ++axis) result.axes[axis].extent = result.space[axis].evaluate({});
  for (size_t index = 0; index < step.arguments.size(); ++index)
    result.arguments[index].layout.shape = greatest(step.arguments[index].layout.shape);
  return result;
}

Merged merge_everywhere(std::span<const Step> steps) {
  if (std::ranges::any_of(steps, [](const Step& step) { return step.condition != 1; }))
    return {"one of them does not always run"};
  // They could go side by side, and the scheduler would take columns that are equal at their greatest for equal.
  const auto varies = [](const Step& step) { return !step.space.back().is_constant(); };
  if (std::ranges::all_of(steps, &Step::is_matmul) && std::ranges::any_of(steps, varies)) return {"their columns vary"};
  return merge(steps);
}

}  // namespace

ChainScheduler::ChainScheduler(const Plan& plan, KernelLibrary& kernels, Device device, bool merges, TuningUse tuning)
    : kernels_(kernels),
      device_(std::move(device)),
      merges_(merges),
      tuning_(tuning),
      weight_bytes_(weight_bytes_of(plan)) {}

ScheduledChain ChainScheduler::schedule(const Chain& chain, const Box& box) const {
  ScheduledChain result;
  std::vector<Step> steps, sized;
  for (size_t index = 0; index < chain.steps.size(); ++index) {
    Step step = chain.steps[index];
    for_each_dim(step, [&](Dim& dim) { dim = box.narrowed(dim); });
    step.condition = activity_of(step);
    if (step.condition == 0) continue;
    result.steps.push_back(index);
    sized.push_back(largest(step, box));
    steps.push_back(std::move(step));
  }
  const auto merge_part = [&](std::span<const Step> part) {
    Merged merged = merge_everywhere(std::span(steps).subspan(part.data() - sized.data(), part.size()));
    if (merged.obstacle.empty())
      for (Step& stage : merged.stages) stage = largest(stage, box);
    return merged;
  };
  Scheduler scheduler(kernels_, device_, weight_bytes_, merges_ && !box.is_everything(), merge_part);
  result.kernels = tuned(sized, scheduler, kernels_, box.is_everything() ? TuningUse::none : tuning_, result.trials);
  std::span<const Step> rest = steps;
  for (ScheduledKernel& scheduled : result.kernels) {
    const std::span<const Step> own = rest.first(scheduled.stages.size());
    const bool are_reshaped = scheduled.nest && scheduled.nest->tasks != kernels::Nest::Tasks::in_turn;
    scheduled.stages = are_reshaped ? merge(own).stages : std::vector(own.begin(), own.end());
    rest = rest.subspan(own.size());
  }
  result.trials.resize(result.kernels.size());
  return result;
}

std::vector<Call> ChainScheduler::calls(const Chain& chain, const Box& box) const {
  ScheduledChain scheduled = schedule(chain, box);
  std::vector<Call> calls;
  auto step = scheduled.steps.begin();
  for (ScheduledKernel& kernel : scheduled.kernels) {
    const auto first = std::exchange(step, step + std::ssize(kernel.stages));
    calls.push_back(kernels_.call_of(std::move(kernel), chain.storages, box));
    calls.back().steps.assign(first, step);
  }
  return calls;
}

}  // namespace tegula::graph
