#include "schedule/gpu.hpp"

#include "schedule/candidates.hpp"

namespace tegula::graph {

std::vector<ScheduledKernel> schedule_for_gpu(std::span<const Step> chain, const Target& target, bool /*merges*/) {
  std::vector<ScheduledKernel> choices;
  for (const Step& step : chain) choices.push_back({{step}, {on_gpu(step, target)}});
  return choices;
}

}  // namespace tegula::graph
