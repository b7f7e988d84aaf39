#include "schedule/tuner.hpp"

#include <algorithm>
#include <map>
#include <random>

#include "runtime/memory/buffer.hpp"
#include "runtime/tuning/tuning.hpp"

namespace tegula::graph {
namespace {

constexpr size_t most_alternatives = 5;
// Less than this is as likely to be noise.
constexpr double least_gain = 1.02;
constexpr double largest_sweep = 64 << 20;
constexpr int64_t cache_line = 64;

using Way = std::vector<ScheduledKernel>;

std::string text_of(const Way& way) {
  std::string text;
  for (const ScheduledKernel& scheduled : way) text += (text.empty() ? "" : ", then ") + scheduled.text();
  return text;
}

std::string key_of(const ScheduledKernel& scheduled, const Device& device) {
  std::string work = scheduled.text();
  for (const Step& stage : scheduled.stages)
    for (const Tensor& tensor : stage.arguments)
      work += fmt::format("{}{}{}", tensor.storage->dtype, dims_text(tensor.layout.shape),
                          dims_text(tensor.layout.strides));
  return runtime::tuning_key(*detail::Internals::backend(device), device.threads(),
                             scheduled.name() + " " + runtime::digest(work));
}

// The scheduler's own comes first.
std::vector<Way> ways_to_run(std::span<const Step> steps, const ScheduledKernel& own, const Scheduler& scheduler) {
  std::vector<Way> ways = {{own}};
  for (ScheduledKernel& other : scheduler.as_one(steps)) {
    other.declined = own.declined;
    if (ways.size() < most_alternatives && other.text() != own.text()) ways.push_back({std::move(other)});
  }
  if (steps.size() == 1 || merge(steps).holds_scores()) return ways;
  Way& apart = ways.emplace_back();
  for (const Step& step : steps) apart.push_back(scheduler.as_one({&step, 1})[0]);
  apart.back().declined = own.declined;
  return ways;
}

void touch(const Buffer& bytes) {
  const volatile std::byte* const data = runtime::state_of(bytes).data;
  for (int64_t index = 0; index < bytes.size() * bytes_of(bytes.dtype()); index += cache_line)
    static_cast<void>(data[index]);
}

// Private memory for all that the steps use but their weights. Floats are random, and integers 0, as indices may be.
class Sandbox {
 public:
  explicit Sandbox(std::span<const Step> steps) {
    std::map<const Storage*, int64_t> sizes;
    for (const Step& step : steps)
      for (const auto& [storage, layout] : step.arguments) {
        Dim end = layout.offset + 1;
        for (size_t axis = 0; axis < layout.rank(); ++axis)
          end = end + maximum((layout.shape[axis] - 1) * layout.strides[axis], 0);
        if (!storage->data) sizes[storage.get()] = std::max(sizes[storage.get()], end.evaluate({}));
      }
    std::minstd_rand random;
    for (const auto& [storage, size] : sizes) {
      const DType type = storage->dtype;
      std::byte* data = runtime::state_of(buffers_.emplace(storage, Buffer({size}, type)).first->second).data;
      for (int64_t index = 0; index < size && is_float(type); ++index)
        write_word(data + index * bytes_of(type), type,
                   float_word(std::uniform_real_distribution(0.0, 1.0)(random), type));
    }
    for (size_t index = 0; index < steps.back().arguments.size(); ++index)
      if (steps.back().writes(index)) results_.push_back(buffers_.at(steps.back().arguments[index].storage.get()));
  }

  std::byte* operator()(const Storage& storage) const {
    return runtime::state_of(storage.data ? *storage.data : buffers_.at(&storage)).data;
  }
  void warm() const {
    for (const auto& [storage, buffer] : buffers_) touch(buffer);
  }
  void clear_results() const {
    for (const Buffer& result : results_) runtime::fill_elements(runtime::state_of(result), 0);
  }
  std::string results() const {
    std::string bytes;
    for (const Buffer& result : results_)
      bytes.append(reinterpret_cast<const char*>(runtime::state_of(result).data),
                   result.size() * size_of(result.dtype()));
    return bytes;
  }

 private:
  std::map<const Storage*, Buffer> buffers_;
  std::vector<Buffer> results_;
};

// Each run finds the weights as cold as the rest of the model would leave them, and the activations warm.
std::vector<Trial> measure(std::span<const Step> steps, const std::vector<Way>& ways, const Buffer& sweep,
                           KernelLibrary& kernels) {
  const Sandbox sandbox(steps);
  const runtime::Backend& backend = *detail::Internals::backend(kernels.device());
  const int threads = kernels.device().threads();
  std::vector<Trial> trials;
  std::string expected;
  std::vector<std::vector<runtime::Launch>> candidates;
  for (const Way& way : ways) {
    std::vector<runtime::Launch>& launches = candidates.emplace_back();
    Trial& trial = trials.emplace_back(Trial{text_of(way), 0, 0});
    for (const ScheduledKernel& scheduled : way) {
      launches.push_back(kernels.bind(scheduled, std::cref(sandbox)));
      trial.predicted_ms += scheduled.prediction.cycles / kernels::cycles_per_ms;
    }
    sandbox.clear_results();
    backend.run(launches, threads);
    if (trials.size() == 1) expected = sandbox.results();
    else if (sandbox.results() != expected)
      fail(ErrorKind::internal, "the schedule \"{}\" changes a result", trial.schedule);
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
                                   bool measures, std::vector<std::vector<Trial>>& trials) {
  const bool weights_are_cold =
      kernels::fetch_cycles(scheduler.weight_bytes(), kernels.device().target()) == kernels::from_memory;
  const Buffer sweep = runtime::allocate(
      {measures && weights_are_cold ? int64_t(std::min(scheduler.weight_bytes(), largest_sweep)) : 0}, u8);
  runtime::fill_elements(runtime::state_of(sweep), 1);

  std::vector<ScheduledKernel> choices;
  for (ScheduledKernel& own : scheduler.choose(chain)) {
    const std::span<const Step> steps = chain.first(own.stages.size());
    chain = chain.subspan(steps.size());
    const std::string key = key_of(own, kernels.device());
    std::optional<std::string> winner = runtime::tuned(key);
    std::vector<Way> ways = measures || winner ? ways_to_run(steps, own, scheduler) : std::vector<Way>();
    trials.resize(choices.size() + 1);
    if (measures && ways.size() > 1) {
      trials.back() = measure(steps, ways, sweep, kernels);
      const Trial &first = trials.back()[0], &best = *std::ranges::min_element(trials.back(), {}, &Trial::measured_ms);
      winner = (best.measured_ms * least_gain < first.measured_ms ? best : first).schedule;
      runtime::keep_tuned(key, *winner);
    }
    const auto found = std::ranges::find_if(ways, [&](const Way& way) { return text_of(way) == winner; });
    if (found == ways.end()) choices.push_back(std::move(own));
    else choices.insert(choices.end(), found->begin(), found->end());
  }
  return choices;
}

}  // namespace tegula::graph
