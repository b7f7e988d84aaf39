#include "exec/binder.hpp"

#include <algorithm>
#include <bit>
#include <exception>
#include <set>
#include <unordered_map>

#include "plan/arena.hpp"
#include "plan/chains.hpp"
#include "runtime/launch/program.hpp"
#include "runtime/memory/device_memory.hpp"
#include "runtime/profile.hpp"
#include "runtime/progress.hpp"
#include "schedule/gpu.hpp"
#include "schedule/scheduler.hpp"

namespace tegula::graph {
namespace {

// How many bound chains are remembered, at least. Binding one again compiles nothing.
constexpr size_t remembered_chains = 64;

Word address_of(const Buffer& buffer) { return std::bit_cast<Word>(runtime::state_of(buffer).data); }

const char* choosing_text(const Options& options) {
  return options.tune ? "tuning groups of kernels" : "scheduling groups of kernels";
}

std::vector<std::string> nodes_of(std::span<const Step* const> steps) {
  std::vector<std::string> nodes;
  for (const Step* step : steps)
    for (const std::string& origin : step->origins)
      if (std::ranges::count(nodes, origin) == 0) nodes.push_back(origin);
  return nodes;
}

// Runs the jobs on up to `threads` threads, and throws what the first that failed threw.
void in_parallel(const std::vector<std::function<void()>>& jobs, int threads, runtime::Progress& progress) {
  std::vector<std::exception_ptr> errors(jobs.size());
#pragma omp parallel for schedule(dynamic) num_threads(threads) if (jobs.size() > 1)
  for (size_t index = 0; index < jobs.size(); ++index) {
    try {
      jobs[index]();
      progress.step();
    } catch (...) {
      errors[index] = std::current_exception();
    }
  }
  for (const std::exception_ptr& error : errors)
    if (error) std::rethrow_exception(error);
}

}  // namespace

// Its launches name storages by their places in a Chain's list.
struct Binder::Bound {
  struct Patch {
    size_t word, storage;
    int64_t offset;
  };
  struct Item {
    runtime::Launch launch;
    std::vector<Patch> patches;
    size_t steps = 0;
  };

  std::vector<Item> items;
};

// The active steps of a chain.
struct Binder::Chain {
  std::vector<const Step*> steps;
  std::vector<const Storage*> storages;
  Key key;  // all that scheduling and binding depend on
  std::shared_ptr<const Bound> bound;

  size_t place_of(const Storage& storage) const {
    return static_cast<size_t>(std::ranges::find(storages, &storage) - storages.begin());
  }

  // What is not constant is bound at a made-up address, far from all others.
  std::byte* base_of(const Storage& storage) const {
    if (storage.data) return runtime::state_of(*storage.data).data;
    return std::bit_cast<std::byte*>((Word{1} << 62) + static_cast<Word>(place_of(storage)) * (Word{1} << 46));
  }

  void add(const Step& step, int64_t fused, Symbols symbols) {
    const auto note = [&](const Dims& dims) {
      key.push_back(std::ssize(dims));
      for (const Dim& dim : dims) key.push_back(dim.evaluate(symbols));
    };
    steps.push_back(&step);
    key.insert(key.end(), {fused, step.depth_is_fixed ? 1 : 0});
    note(step.space);
    note(step.pads);
    for (const kernels::RowAxis& axis : step.axes)
      key.push_back(int(axis.fixed) + 2 * int(axis.reduced) + 4 * int(axis.crossed));
    for (const auto& [storage, layout] : step.arguments) {
      const size_t place = place_of(*storage);
      if (place == storages.size()) storages.push_back(storage.get());
      key.insert(key.end(), {int64_t(place), int64_t(storage->kind), int64_t(storage->dtype),
                             int64_t(storage->is_packed), int64_t(storage->accesses),
                             storage->data ? address_of(*storage->data) % runtime::buffer_alignment : 0,
                             layout.offset.evaluate(symbols)});
      note(layout.shape);
      note(layout.strides);
    }
  }
};

double weight_bytes_of(const Plan& plan) {
  double bytes = 0;
  std::set<const Storage*> weights;
  for (const Step& step : plan.steps)
    for (const auto& [storage, layout] : step.arguments)
      if (storage->data && !step.fused.traits().reads_sparsely && weights.insert(storage.get()).second)
        bytes += double(storage->data->size() * bytes_of(storage->dtype));
  return bytes;
}

Binder::Binder(const Plan& plan, KernelLibrary& kernels, const Options& options)
    : plan_(plan),
      kernels_(kernels),
      options_(options),
      chains_(split_chains(plan.steps)),
      weight_bytes_(weight_bytes_of(plan)) {
  std::map<FusedOp, int64_t> numbers;
  for (const Step& step : plan.steps)
    fused_op_numbers_.push_back(numbers.try_emplace(step.fused, numbers.size()).first->second);
}

std::vector<Binder::Chain> Binder::active_chains(Symbols symbols) const {
  std::vector<Chain> chains(chains_.size());
  for (size_t index = 0; index < chains.size(); ++index)
    for (const Step& step : chains_[index])
      if (is_active(step, symbols)) chains[index].add(step, fused_op_numbers_[&step - plan_.steps.data()], symbols);
  return chains;
}

std::vector<ScheduledKernel> Binder::choose(const Chain& chain, Symbols symbols,
                                            std::vector<std::vector<Trial>>& trials) {
  std::vector<Step> steps;
  for (const Step* step : chain.steps) steps.push_back(evaluated(*step, symbols));
  if (kernels_.device().target().kind == DeviceKind::sim) {
    std::vector<ScheduledKernel> choices;
    for (const Step& step : steps)
      choices.push_back(kernels_.fit(step, [&](const Storage& storage) { return chain.base_of(storage); }));
    return choices;
  }
  if (kernels_.device().target().kind == DeviceKind::gpu)
    return schedule_for_gpu(steps, kernels_.device().target(), options_.fuse);
  Scheduler scheduler(kernels_.device(), weight_bytes_, options_.fuse);
  return tuned(steps, scheduler, kernels_, options_.tune, trials);
}

void Binder::bind_new(std::vector<Chain>& chains, Symbols symbols) {
  struct Pending {
    std::shared_ptr<Bound> bound = std::make_shared<Bound>();
    std::vector<ScheduledKernel> choices;
  };
  std::map<Key, Pending> pending;
  // Each kernel's first use goes first, so that no thread waits for what another is compiling.
  std::vector<std::function<void()>> rounds[2];
  std::set<const Kernel*> seen;
  std::optional<runtime::Progress> progress(std::in_place, choosing_text(options_), chains.size());
  for (Chain& chain : chains) {
    progress->step();
    if (chain.bound) continue;
    const auto [entry, is_new] = pending.try_emplace(chain.key);
    auto& [bound, choices] = entry->second;
    chain.bound = bound;
    if (!is_new) continue;
    std::vector<std::vector<Trial>> trials;
    choices = choose(chain, symbols, trials);
    bound->items.resize(choices.size());
    for (size_t index = 0; index < choices.size(); ++index) {
      const auto job = [this, &chain, &scheduled = choices[index], &item = bound->items[index]] {
        item.launch = kernels_.bind(scheduled, [&](const Storage& storage) { return chain.base_of(storage); });
        item.steps = scheduled.stages.size();
        for (size_t stage = 0; stage < item.steps; ++stage)
          for (size_t argument = 0; argument < scheduled.stages[stage].arguments.size(); ++argument) {
            if (scheduled.is_in_scratch(stage, argument)) continue;
            const Storage& storage = *scheduled.stages[stage].arguments[argument].storage;
            const size_t word =
                runtime::first_word(item.launch.executable->module, scheduled.parameter_of(stage, argument));
            item.patches.push_back(
                {word, chain.place_of(storage), item.launch.words[word] - std::bit_cast<Word>(chain.base_of(storage))});
          }
      };
      rounds[seen.insert(&kernels_.kernel(choices[index])).second ? 0 : 1].emplace_back(job);
    }
  }
  progress.emplace("compiling kernels", rounds[0].size() + rounds[1].size());
  for (const auto& round : rounds) in_parallel(round, kernels_.device().threads(), *progress);
}

Binding Binder::bind(Symbols symbols) {
  std::vector<Chain> chains = active_chains(symbols);
  {
    const std::lock_guard lock(mutex_);
    for (Chain& chain : chains)
      for (const auto* generation : {&older_, &recent_})
        if (const auto found = generation->find(chain.key); found != generation->end()) chain.bound = found->second;
  }
  bind_new(chains, symbols);
  {
    const std::lock_guard lock(mutex_);
    if (recent_.size() > remembered_chains) older_ = std::exchange(recent_, {});
    for (const Chain& chain : chains) recent_.try_emplace(chain.key, chain.bound);
  }

  Binding binding;
  std::vector<LiveInterval> intervals;
  std::unordered_map<const Storage*, size_t> interval_of;
  for (const Chain& chain : chains) {
    auto step = chain.steps.begin();
    for (const auto& [launch, patches, steps] : chain.bound->items) {
      const size_t now = binding.launches.size();
      binding.launches.push_back(launch);
      if (!(*step)->origins.empty()) binding.launches.back().label = (*step)->origins[0];
      if (runtime::profile::is_on()) binding.launches.back().nodes = nodes_of({step, steps});
      step += static_cast<std::ptrdiff_t>(steps);
      for (const auto& [word, place, offset] : patches) {
        const Storage* storage = chain.storages[place];
        binding.relocations.push_back({now, word, storage, offset});
        if (storage->kind != Storage::Kind::arena) continue;
        const auto [interval, is_new] = interval_of.try_emplace(storage, intervals.size());
        if (is_new) intervals.push_back({storage->bytes.evaluate(symbols), now});
        intervals[interval->second].last = now;
      }
    }
  }
  binding.arena_bytes = plan_arena(intervals);
  for (Binding::Relocation& relocation : binding.relocations)
    if (relocation.storage->kind == Storage::Kind::arena)
      relocation.offset += intervals[interval_of.at(relocation.storage)].start;
  return binding;
}

std::vector<Explained> Binder::explain(Symbols symbols) {
  std::vector<Explained> kernels;
  std::map<Key, std::pair<std::vector<ScheduledKernel>, std::vector<std::vector<Trial>>>> known;
  runtime::Progress progress(choosing_text(options_), chains_.size());
  for (const Chain& chain : active_chains(symbols)) {
    progress.step();
    const auto [entry, is_new] = known.try_emplace(chain.key);
    auto& [choices, trials] = entry->second;
    if (is_new) choices = choose(chain, symbols, trials);
    trials.resize(choices.size());
    auto step = chain.steps.begin();
    for (size_t index = 0; index < choices.size(); ++index) {
      const ScheduledKernel& scheduled = choices[index];
      Explained kernel{scheduled.name(),
                       nodes_of({step, scheduled.stages.size()}),
                       scheduled.text(),
                       {},
                       scheduled.prediction.cycles / kernels::cycles_per_ms,
                       trials[index]};
      step += std::ssize(scheduled.stages);
      kernel.declined = step[-1]->declined;
      for (const std::string& why : scheduled.declined)
        kernel.declined.push_back(fmt::format("{}, in one loop nest: {}",
                                              (*step)->origins.empty() ? "the next kernel" : (*step)->origins[0], why));
      kernels.push_back(std::move(kernel));
    }
  }
  return kernels;
}

}  // namespace tegula::graph
