#include "exec/explain.hpp"

#include <algorithm>

#include "runtime/progress.hpp"

namespace tegula::graph {

std::vector<std::string> nodes_of(const Chain& chain, std::span<const size_t> steps) {
  std::vector<std::string> nodes;
  for (const size_t step : steps)
    for (const std::string& origin : chain.steps[step].origins)
      if (std::ranges::count(nodes, origin) == 0) nodes.push_back(origin);
  return nodes;
}

std::vector<Explained> explain(const Plan& plan, const Variants& variants, const Shape& symbols) {
  Shape in_place = symbols;
  for (const State& state : plan.states) in_place[state.first_symbol] = 1;

  std::vector<Explained> kernels;
  std::vector<ScheduledChain> kinds;
  runtime::Progress progress("scheduling groups of kernels", variants.chains().size());
  for (const Chain& chain : variants.chains()) {
    progress.step();
    if (chain.kind == kinds.size()) kinds.push_back(variants.schedule(chain.kind, symbols));
    const ScheduledChain& kind = kinds[chain.kind];
    std::span<const size_t> rest = kind.steps;
    for (size_t index = 0; index < kind.kernels.size(); ++index) {
      ScheduledKernel scheduled = kind.kernels[index];
      const std::span own = rest.first(scheduled.stages.size());
      rest = rest.subspan(own.size());
      if (scheduled.stages[0].condition.evaluate(symbols) == 0) continue;
      const bool only_keeps_state = scheduled.stages[0].condition.evaluate(in_place) == 0;
      for (Step& stage : scheduled.stages) stage = evaluated(stage, symbols);
      Explained kernel{scheduled.name(),
                       nodes_of(chain, own),
                       scheduled.text() + (only_keeps_state ? ", unless the update is in place" : ""),
                       chain.steps[own.back()].declined,
                       scheduled.prediction.cycles / kernels::cycles_per_ms,
                       kind.trials[index]};
      for (const std::string& why : scheduled.declined) {
        const std::vector<std::string>& next = chain.steps[rest[0]].origins;
        kernel.declined.push_back(
            fmt::format("{}, in one loop nest: {}", next.empty() ? "the next kernel" : next[0], why));
      }
      kernels.push_back(std::move(kernel));
    }
  }
  return kernels;
}

}  // namespace tegula::graph
