#include "schedule/tuner.hpp"

#include <algorithm>
#include <map>

#include "runtime/memory/buffer.hpp"
#include "runtime/tuning/tuning.hpp"
#include "schedule/sandbox.hpp"

namespace tegula::graph {
namespace {

constexpr size_t most_alternatives = 5;
// Less than this is as likely to be noise.
constexpr double least_gain = 1.02;
constexpr double largest_sweep = 64 << 20;

using Way = std::vector<ScheduledKernel>;

std::string text_of(const Way& way) {
  std::string text;
  for (const ScheduledKernel& scheduled : way) text += (text.empty() ? "" : ", then ") + scheduled.text();
  return text;
}

runtime::Winner numbers_of(const Way& way) {
  runtime::Winner lists;
  for (const ScheduledKernel& scheduled : way) std::ranges::move(scheduled.numbers(), std::back_inserter(lists));
  return lists;
}

runtime::TuningKey key_of(const ScheduledKernel& scheduled, const Device& device) {
  runtime::TuningKey key(*detail::Internals::backend(device), device.threads(), scheduled.name());
  for (const Step& stage : scheduled.stages)
    for (const auto& [storage, layout] : stage.arguments)
      key.operands.push_back({storage->dtype, evaluate(layout.shape, {}), evaluate(layout.strides, {})});
  return key;
}

// Says whether a way is the one that a record names. Empty if there is no record.
std::function<bool(const Way&)> recorded(const runtime::TuningKey& key, const ScheduledKernel& own) {
  if (const std::optional<runtime::Winner> winner = runtime::tuned(key))
    return [winner](const Way& way) { return numbers_of(way) == winner; };
  const std::optional<std::string> old = tuned_in_version_1(key, [&] {
    std::string work = own.text();
    for (const auto& [dtype, shape, strides] : key.operands)
      work += fmt::format("{}{}{}", dtype, shape_text(shape), shape_text(strides));
    return key.kernel + " " + runtime::digest(work);
  });
  if (!old) return nullptr;
  return [old](const Way& way) { return text_of(way) == old; };
}

// The scheduler's own comes first.
std::vector<Way> ways_to_run(std::span<const Step> steps, const ScheduledKernel& own, const Scheduler& scheduler) {
  std::vector<Way> ways = {{own}};
  for (ScheduledKernel& other : scheduler.as_one(steps)) {
    other.declined = own.declined;
    if (ways.size() < most_alternatives && other.numbers() != own.numbers()) ways.push_back({std::move(other)});
  }
  if (!own.nest || (!own.nest->is_for_gpu() && merge(steps).holds_scores())) return ways;
  Way& apart = ways.emplace_back();
  for (const Step& step : steps) apart.push_back(scheduler.as_one({&step, 1})[0]);
  apart.back().declined = own.declined;
  return ways;
}

// Each run finds the weights as cold as the rest of the model would leave them, and the activations warm. An
// accelerator's tiles may decide how its sums round, so there the ways that change a result are dropped.
std::vector<Trial> measure(std::span<const Step> steps, std::vector<Way>& ways, const Buffer& sweep,
                           KernelLibrary& kernels) {
  const runtime::Backend& backend = *detail::Internals::backend(kernels.device());
  const Sandbox sandbox(steps, backend);
  const int threads = kernels.device().threads();
  std::vector<Trial> trials;
  std::string expected;
  std::vector<std::vector<runtime::Launch>> candidates;
  for (Way& way : std::exchange(ways, {})) {
    std::vector<runtime::Launch> launches;
    Trial trial{text_of(way), 0, 0};
    for (const ScheduledKernel& scheduled : way) {
      launches.push_back(kernels.bind(scheduled, std::cref(sandbox)));
      trial.predicted_ms += scheduled.prediction.cycles / kernels::cycles_per_ms;
    }
    sandbox.clear_results();
    backend.run(launches, threads);
    if (ways.empty()) expected = sandbox.results();
    if (sandbox.results() != expected) {
      if (backend.memory() != nullptr) continue;
      fail(ErrorKind::internal, "the schedule \"{}\" changes a result", trial.schedule);
    }
    ways.push_back(std::move(way));
    trials.push_back(std::move(trial));
    candidates.push_back(std::move(launches));
  }
  const std::vector<double> times = runtime::time_candidates(backend, candidates, threads, [&] {
    if (sweep.size() == 0) return;
    touch(sweep);
    sandbox.warm();
  });
  for (size_t index = 0; index < trials.size(); ++index) trials[index].measured_ms = times[index];
  return trials;
}

}  // namespace

std::vector<ScheduledKernel> tuned(std::span<const Step> chain, Scheduler& scheduler, KernelLibrary& kernels,
                                   TuningUse use, std::vector<std::vector<Trial>>& trials) {
  if (use == TuningUse::none) return scheduler.choose(chain);
  const bool measures = use == TuningUse::measures;
  const bool weights_are_cold =
      kernels.device().target().kind == DeviceKind::cpu &&
      kernels::fetch_cycles(scheduler.weight_bytes(), kernels.device().target()) == kernels::from_memory;
  const Buffer sweep = runtime::allocate(
      {measures && weights_are_cold ? int64_t(std::min(scheduler.weight_bytes(), largest_sweep)) : 0}, u8);
  runtime::fill_elements(runtime::state_of(sweep), 1);

  std::vector<ScheduledKernel> choices;
  for (ScheduledKernel& own : scheduler.choose(chain)) {
    const std::span<const Step> steps = chain.first(own.stages.size());
    chain = chain.subspan(steps.size());
    const runtime::TuningKey key = key_of(own, kernels.device());
    std::vector<Way> ways = measures || recorded(key, own) ? ways_to_run(steps, own, scheduler) : std::vector<Way>();
    trials.resize(choices.size() + 1);
    if (measures && ways.size() > 1) {
      const std::vector<Trial>& timed = trials.back() = measure(steps, ways, sweep, kernels);
      const auto best = std::ranges::min_element(timed, {}, &Trial::measured_ms);
      runtime::keep_tuned(
          key, numbers_of(ways[best->measured_ms * least_gain < timed[0].measured_ms ? best - timed.begin() : 0]));
    }
    const std::function<bool(const Way&)> is_winner = ways.empty() ? nullptr : recorded(key, own);
    const auto found = is_winner ? std::ranges::find_if(ways, is_winner) : ways.end();
    if (found == ways.end()) choices.push_back(std::move(own));
    else choices.insert(choices.end(), found->begin(), found->end());
  }
  return choices;
}

}  // namespace tegula::graph
