#include "graph/gpu_choices.hpp"

#include "graph/merge.hpp"
#include "graph/schedules.hpp"
#include "graph/softmax.hpp"
#include "templates/gpu.hpp"

namespace tegula::graph {
namespace {

using templates::Nest;

// The scores and the shares must be all that passes between the stages, and all that the first two store.
std::optional<Choice> as_attention(std::span<const Step> steps, const Target& target) {
  Merged merged = merge(steps);
  if (!merged.obstacle.empty() || !merged.holds_scores() || merged.nest.scratches.size() != 2) return std::nullopt;
  const std::vector<Step>& stages = merged.stages;
  const std::optional<Softmax> softmax = find_softmax(stages[1].recipe);
  Choice choice{.stages = stages, .schedules = {}, .nest = merged.nest};
  for (size_t stage = 0; stage < stages.size(); ++stage)
    for (size_t index = 0; index < stages[stage].arguments.size(); ++index) {
      const bool may_be = stage == 2 ? index == 0 : stages[stage].writes(index) || stage == 1;
      const bool must_be = stage == 2 ? index == 0 : stages[stage].writes(index);
      const bool is = choice.is_in_scratch(stage, index);
      if (is ? !may_be : must_be) return std::nullopt;
    }
  const Nest::Argument& shares = merged.nest.stages[2].arguments[1];
  if (!softmax || merged.nest.scratches[shares.scratch].maker != 1 || stages[0].space != stages[1].space ||
      stages[2].arguments[0].layout.shape != stages[1].space ||
      stages[0].arguments[0].storage->dtype != stages[2].arguments[1].storage->dtype)
    return std::nullopt;
  const Shape scores = evaluate(stages[0].space, {});
  const std::optional<templates::AttentionSchedule> schedule =
      templates::gpu_attention(scores, stages[0].arguments[0].layout.shape.back().evaluate({}),
                               stages[2].axes.back().extent, stages[0].arguments[0].storage->dtype, target);
  if (!schedule) return std::nullopt;
  choice.schedules.assign(stages.size(), *schedule);
  // No scratch is made, so their sizes must not tell kernels apart.
  for (Nest::Intermediate& scratch : choice.nest->scratches) scratch.row.clear();
  return choice;
}

}  // namespace

std::vector<Choice> choose_for_gpu(std::span<const Step> chain, const Target& target, bool merges) {
  std::vector<Choice> choices;
  for (; !chain.empty(); chain = chain.subspan(choices.back().stages.size())) {
    std::optional<Choice> attention = merges && chain.size() >= 3 ? as_attention(chain.first(3), target) : std::nullopt;
    choices.push_back(attention ? std::move(*attention) : Choice{{chain[0]}, {on_gpu(chain[0], target)}});
  }
  return choices;
}

}  // namespace tegula::graph
