#include "exec/binding.hpp"

#include <algorithm>
#include <bit>

#include "exec/explain.hpp"
#include "runtime/memory/device_memory.hpp"
#include "runtime/profile.hpp"
#include "tegula/interrupt.hpp"

namespace tegula::graph {
namespace {

// A run's first values. The places follow them, then the symbols, then the formulas.
enum Value : std::uint8_t { zero, arena_address, fills_address, first_place };

}  // namespace

Binding::Binding(const Plan& plan, const std::vector<Chain>& chains, Selection selection, const Shape& symbols,
                 const Places& places, const runtime::Backend& backend)
    : selection_(std::move(selection)), backend_(backend), first_symbol_(first_place + places.count) {
  const std::vector<Instance> instances = add_active(chains, symbols);
  const auto start_of = [&](const Storage& storage) {
    const std::optional<size_t> place = places.of(storage);
    return place ? Number{first_place + *place} : Number::constant(runtime::address_of(storage.data.value()));
  };
  Formulas formulas(first_symbol_, symbols.size());
  table_ = make_table(instances, plan.regions, {{arena_address}, Number{fills_address}, start_of, &Storage::bytes},
                      symbols, formulas);
  formulas_ = formulas.list();
  values_.resize(formulas.value_count());
  add_words(instances);
}

std::vector<Instance> Binding::add_active(const std::vector<Chain>& chains, const Shape& symbols) {
  std::vector<Instance> instances;
  for (const Chain& chain : chains)
    for (const Call& call : selection_.variants[chain.kind]->calls) {
      const auto [entry, is_new] = conditions_.try_emplace(call.condition);
      if (is_new) entry->second = call.condition.evaluate(symbols) != 0;
      if (!entry->second) continue;
      const Step& first = chain.steps[call.steps[0]];
      // A kernel whose steps are of several waves runs alone.
      const std::optional<size_t> wave = chain.steps[call.steps.back()].wave == first.wave ? first.wave : std::nullopt;
      const bool joins_wave = wave && !instances.empty() && instances.back().wave == wave;
      instances.push_back({&call, &chain.storages, chain.steps[0].region, wave});
      runtime::Launch& launch = launches_.emplace_back(runtime::Launch{call.code->compiled(backend_), {}, {}, {}});
      // Of several steps in one kernel, only an update has a check that may fail.
      const auto updates = [&](size_t step) { return chain.steps[step].fused.traits().updates; };
      const auto update = std::ranges::find_if(call.steps, updates);
      const Step& named = update != call.steps.end() ? chain.steps[*update] : first;
      if (!named.origins.empty()) launch.label = named.origins[0];
      launch.is_independent = joins_wave;
      launch.is_custom = first.fused.custom != nullptr;
      if (runtime::profile::is_on()) launch.nodes = nodes_of(chain, call.steps);
    }
  return instances;
}

void Binding::add_words(std::span<const Instance> instances) {
  std::map<const Call*, size_t> group_of;
  for (size_t index = 0; index < instances.size(); ++index) {
    const Call& call = *instances[index].call;
    const auto [entry, is_new] = group_of.try_emplace(&call, groups_.size());
    if (is_new) groups_.push_back({&call});
    Group& group = groups_[entry->second];
    runtime::Launch& launch = *group.launches.emplace_back(&launches_[index]);
    const std::vector<Number> numbers = std::move(table_.words[index]);
    launch.words.resize(numbers.size());
    std::ranges::transform(numbers, launch.words.begin(), &Number::plus);

    size_t word = 0;
    for (const Call::Operand& operand : call.operands) {
      const auto* view = std::get_if<Call::View>(&operand);
      const size_t first = word, end = word + 1 + (view != nullptr ? 2 * view->layout.rank() : 0);
      for (; word < end; ++word) {
        if (numbers[word].is_constant()) continue;
        if (view != nullptr && word == first) addresses_.emplace_back(&launch.words[word], numbers[word]);
        else if (is_new) group.extents.emplace_back(word, numbers[word]);
      }
    }
  }
}

bool Binding::suits(const Shape& symbols) const {
  const auto is_unchanged = [&](const auto& entry) { return (entry.first.evaluate(symbols) != 0) == entry.second; };
  return symbols == symbols_ ||
         (contains(selection_.ranges, symbols) && std::ranges::all_of(conditions_, is_unchanged));
}

void Binding::update(const Group& group, bool is_first) {
  runtime::Launch& first = *group.launches[0];
  bool has_changed = is_first;
  for (const auto& [word, number] : group.extents)
    has_changed |= std::exchange(first.words[word], number.in(values_)) != number.in(values_);
  if (!has_changed) return;
  group.call->code->count_tasks(first);
  for (runtime::Launch* other : std::span(group.launches).subspan(1)) {
    for (const auto& [word, number] : group.extents) other->words[word] = first.words[word];
    other->tasks = first.tasks;
  }
}

void Binding::fill() {
  const Buffer host = runtime::allocate({table_.filled_bytes}, u8);
  for (const auto& [offset, dtype, word] : table_.fills)
    write_word(runtime::state_of(host).data + offset, dtype, word.in(values_));
  filled_ = sent_to(backend_, host);
  values_[fills_address] = runtime::address_of(*filled_);
}

void Binding::set_extents(const Shape& symbols) {
  if (symbols == symbols_) return;
  // If a kernel refuses these extents, the launches are left half changed.
  const bool is_first = !std::exchange(symbols_, std::nullopt);
  std::ranges::copy(symbols, values_.begin() + static_cast<std::ptrdiff_t>(first_symbol_));
  runtime::evaluate(formulas_, values_);
  for (const Group& group : groups_) update(group, is_first);
  if (!table_.fills.empty()) fill();
  symbols_ = symbols;
}

bool Binding::goes_on(const LaunchTable::Loop& loop) const {
  if (!loop.goes_on) return true;
  auto* const flag = std::bit_cast<std::byte*>(loop.goes_on->in(values_));
  if (backend_.memory() == nullptr) return *flag != std::byte{0};
  std::byte fetched{};
  const runtime::DeviceMemory::Run run{flag, &fetched, 1};
  backend_.memory()->download({&run, 1});
  return fetched != std::byte{0};
}

void Binding::run_range(size_t first, size_t end, std::span<const LaunchTable::Loop> loops, Launcher& launcher) const {
  for (; !loops.empty() && loops[0].first < end; loops = loops.subspan(1)) {
    const LaunchTable::Loop& loop = loops[0];
    if (loop.first < first) continue;  // it is inside the one before
    if (first < loop.first) launcher(std::span(launches_).subspan(first, loop.first - first));
    for (int64_t left = loop.iterations.in(values_); left > 0 && goes_on(loop); --left) {
      detail::poll_for_interrupt();
      run_range(loop.first, loop.end, loops.subspan(1), launcher);
    }
    first = loop.end;
  }
  if (first < end || end == 0) launcher(std::span(launches_).subspan(first, end - first));
}

void Binding::run(Word arena, std::span<const Word> places, Launcher& launcher) {
  values_[arena_address] = arena;
  std::ranges::copy(places, values_.begin() + first_place);
  runtime::evaluate(formulas_, values_);
  for (const auto& [word, number] : addresses_) *word = number.in(values_);
  run_range(0, launches_.size(), table_.loops, launcher);
}

}  // namespace tegula::graph
