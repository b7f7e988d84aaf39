#include "schedule/gpu.hpp"

#include "kernels/gpu.hpp"
#include "plan/softmax.hpp"
#include "schedule/candidates.hpp"
#include "schedule/merge.hpp"

namespace tegula::graph {
namespace {

using kernels::Nest;

// The scores and the probabilities must be all that passes between the stages, and all that the first two store.
std::optional<ScheduledKernel> as_attention(std::span<const Step> steps, const Target& target) {
  Merged merged = merge(steps);
  if (!merged.obstacle.empty() || !merged.holds_scores() || merged.nest.scratches.size() != 2) return std::nullopt;
  const std::vector<Step>& stages = merged.stages;
  const std::optional<Softmax> softmax = find_softmax(stages[1].fused);
  ScheduledKernel scheduled{.stages = stages, .schedules = {}, .nest = merged.nest};
  for (size_t stage = 0; stage < stages.size(); ++stage)
    for (size_t index = 0; index < stages[stage].arguments.size(); ++index) {
      const bool may_be = stage == 2 ? index == 0 : stages[stage].writes(index) || stage == 1;
      const bool must_be = stage == 2 ? index == 0 : stages[stage].writes(index);
      const bool is = scheduled.is_in_scratch(stage, index);
      if (is ? !may_be : must_be) return std::nullopt;
    }
  const Nest::Argument& probs = merged.nest.stages[2].arguments[1];
  if (!softmax || merged.nest.scratches[probs.scratch].maker != 1 || stages[0].space != stages[1].space ||
      stages[2].arguments[0].layout.shape != stages[1].space ||
      stages[0].arguments[0].storage->dtype != stages[2].arguments[1].storage->dtype)
    return std::nullopt;
  const Shape scores = evaluate(stages[0].space, {});
  const std::optional<kernels::AttentionSchedule> schedule =
      kernels::gpu_attention(scores, stages[0].arguments[0].layout.shape.back().evaluate({}),
                             stages[2].axes.back().extent, stages[0].arguments[0].storage->dtype, target);
  if (!schedule) return std::nullopt;
  scheduled.schedules.assign(stages.size(), *schedule);
  // No scratch is made, so their sizes must not tell kernels apart.
  for (Nest::Intermediate& scratch : scheduled.nest->scratches) scratch.row.clear();
  return scheduled;
}

}  // namespace

std::vector<ScheduledKernel> schedule_for_gpu(std::span<const Step> chain, const Target& target, bool merges) {
  std::vector<ScheduledKernel> choices;
  for (; !chain.empty(); chain = chain.subspan(choices.back().stages.size())) {
    std::optional<ScheduledKernel> attention =
        merges && chain.size() >= 3 ? as_attention(chain.first(3), target) : std::nullopt;
    choices.push_back(attention ? std::move(*attention) : ScheduledKernel{{chain[0]}, {on_gpu(chain[0], target)}});
  }
  return choices;
}

}  // namespace tegula::graph
