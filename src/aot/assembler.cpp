#include "aot/assembler.hpp"

#include <algorithm>
#include <deque>

#include "ir/rewriter.hpp"
#include "plan/launch_table.hpp"
#include "runtime/memory/buffer.hpp"
#include "runtime/progress.hpp"

namespace tegula::aot {
namespace {

using cpu::Standalone;
using graph::Call;
using graph::Chain;
using graph::Storage;
using runtime::Number;
using Kind = Interface::Kind;

constexpr int64_t cache_line = 64;
// Each value of a pinned extent is a class of its own.
constexpr size_t most_classes = 256;
// A program's code reaches its data by 32-bit offsets, and the weights lie between the two.
constexpr size_t most_weight_bytes = 2'000'000'000;

class Assembler {
 public:
  Assembler(const Interface& interface, const graph::Plan& plan, const runtime::Backend& backend)
      : interface_(interface),
        regions_(plan.regions),
        backend_(backend),
        program_{interface.name, interface.threads},
        formulas_(Standalone::first_parameter + interface.parameters.size(), interface.symbols.size()) {
    const Box whole(interface.ranges, Shape(interface.ranges.size(), Dim::symbol_limit));
    for (const auto& [name, kind, dtype, shape] : interface.parameters) {
      const Dim bytes = whole.narrowed(product(shape) * bytes_of(dtype));
      whole.greatest(bytes);  // or it refuses them
      places_[kind].push_back(program_.parameters.size());
      program_.parameters.push_back({kind, dtype, formulas_.of(bytes)});
    }
    for (const Range& range : interface.ranges)
      program_.parameters.push_back({Kind::extent, i64, {}, range.least, range.greatest});
    add_states(plan);
  }

  // Unless a kernel pins an extent that varies in the box, which it then gives.
  std::optional<Dim> add(const Box& box, const std::vector<Chain>& chains, const CallsIn& calls_in) {
    std::deque<std::vector<Call>> kinds;
    std::vector<graph::Instance> instances;
    for (const Chain& chain : chains) {
      if (chain.kind == kinds.size())
        for (Call& call : kinds.emplace_back(calls_in(chain, box)))
          if (std::optional<Dim> pinned = specialise(call, chain.storages, box.sample(), backend_)) return pinned;
      for (const Call& call : kinds[chain.kind])
        instances.push_back({&call, &chain.storages, chain.steps.empty() ? std::nullopt : chain.steps[0].region});
    }
    // The workspace has one size, so each activation has room for the most that it is in the box.
    const graph::MemoryMap memory{
        {Standalone::workspace_address},
        std::nullopt,
        [&](const Storage& storage) { return start_of(storage); },
        [&](const Storage& storage) { return std::max<int64_t>(box.greatest(storage.bytes), 0); }};
    graph::LaunchTable table = make_table(instances, regions_, memory, box.sample(), formulas_);

    const Number inside = formulas_.of(box.contains());
    program_.suits = formulas_.sum(program_.suits, inside);
    program_.arena_bytes = std::max(program_.arena_bytes, table.arena_bytes.plus);
    for (const auto& [offset, dtype, word] : table.fills) program_.fills.push_back({inside, offset, dtype, word});
    const size_t earlier = program_.launches.size();
    for (const auto& [first, end, iterations, goes_on] : table.loops)
      program_.loops.push_back(
          {earlier + first, earlier + end, formulas_.product(inside, iterations), goes_on.value_or(Number())});
    for (size_t index = 0; index < instances.size(); ++index) {
      const Call& call = *instances[index].call;
      if (interface_.symbols.empty()) check_requires(call, table.words[index]);
      program_.launches.push_back(
          {formulas_.product(inside, formulas_.of(call.condition)), kernel_of(call), std::move(table.words[index])});
    }
    return std::nullopt;
  }

  Standalone finish(const std::vector<graph::Guard>& guards) && {
    for (const graph::Guard& guard : guards)
      program_.suits = formulas_.product(program_.suits, formulas_.of(guard.holds));
    program_.formulas = formulas_.list();
    return std::move(program_);
  }

 private:
  Number address_of(Kind kind, size_t index) { return {Standalone::first_parameter + places_[kind][index]}; }
  Number& bytes_in(Kind kind, size_t index) { return program_.parameters[places_[kind][index]].bytes; }

  // A group is in place if each of its outputs is its input. The input then takes no memory of its own, so the check
  // for overlaps lets it pass.
  void add_states(const graph::Plan& plan) {
    std::map<size_t, Number> is_in_place;  // by the group's first symbol
    for (const graph::State& state : plan.states) {
      const Number is_same = formulas_.product(
          formulas_.equal(address_of(Kind::input, state.input), address_of(Kind::output, state.output)),
          formulas_.equal(bytes_in(Kind::input, state.input), bytes_in(Kind::output, state.output)));
      Number& all = is_in_place.try_emplace(state.first_symbol, Number::constant(1)).first->second;
      all = formulas_.product(all, is_same);
    }
    for (const graph::State& state : plan.states) {
      Number& bytes = bytes_in(Kind::input, state.input);
      bytes = formulas_.product(bytes, formulas_.difference(Number::constant(1), is_in_place.at(state.first_symbol)));
    }
    for (const auto& [symbol, value] : is_in_place) {
      formulas_.add_symbol(value);
      formulas_.add_symbol({});  // no step mentions the capacity
    }
  }

  size_t kernel_of(const Call& call) {
    const auto [entry, is_new] = kernels_.try_emplace(call.code, program_.kernels.size());
    if (is_new) program_.kernels.push_back(ir::clone(call.code->module()));
    return entry->second;
  }

  Number start_of(const Storage& storage) {
    if (storage.kind == Storage::Kind::constant) return add_weights(storage.data.value());
    return address_of(storage.kind == Storage::Kind::input ? Kind::input : Kind::output, storage.index);
  }

  Number add_weights(const Buffer& buffer) {
    const runtime::BufferState& state = runtime::state_of(buffer);
    const ByteRange range = runtime::addresses_of(state);
    if (range.size() == 0) return {Standalone::weights_address};
    std::string& weights = program_.weights;
    const int64_t end = round_up(std::ssize(weights), cache_line);
    const auto [entry, is_new] = weights_.try_emplace({range.begin, range.end}, buffer, end);
    if (is_new) {
      if (static_cast<size_t>(end + range.size()) > most_weight_bytes)
        fail(ErrorKind::unsupported, "a library holds at most 2 GB of weights, and these come to more");
      weights.resize(end);
      weights.append(std::bit_cast<const char*>(range.begin), range.size());
    }
    return {Standalone::weights_address,
            entry->second.second + static_cast<int64_t>(std::bit_cast<std::uintptr_t>(state.data) - range.begin)};
  }

  // Where nothing varies, a call that could never run is refused now.
  void check_requires(const Call& call, const std::vector<Number>& words) const {
    if (places_.contains(Kind::scalar)) return;
    runtime::Launch launch;
    for (const Number& word : words) launch.words.push_back(word.plus);
    call.code->count_tasks(launch);
  }

  const Interface& interface_;
  std::span<const graph::Region> regions_;
  const runtime::Backend& backend_;
  Standalone program_;
  graph::Formulas formulas_;
  std::map<Kind, std::vector<size_t>> places_;  // among the parameters
  std::map<const runtime::Specialisation*, size_t> kernels_;
  // By their addresses, which holding the buffer keeps from being used again; and where they start.
  std::map<std::pair<std::uintptr_t, std::uintptr_t>, std::pair<Buffer, int64_t>> weights_;
};

}  // namespace

void drop_spare_capacity(graph::Plan& plan) {
  const auto dense = [&](const Dim& symbol) {
    const auto state = std::ranges::find(plan.states, symbol.symbol_index().value() - 1, &graph::State::first_symbol);
    return state != plan.states.end() ? state->extent : symbol;
  };
  if (plan.states.empty()) return;
  for (graph::Step& step : plan.steps) for_each_dim(step, [&](Dim& dim) { dim = dim.substituted(dense); });
}

Standalone assemble(const Interface& interface, const graph::Plan& plan, const std::vector<Chain>& chains,
                    std::vector<Box> boxes, const runtime::Backend& backend, const CallsIn& calls_in) {
  Assembler assembler(interface, plan, backend);
  std::string obstacle;
  size_t classes = 0;
  for (runtime::Progress progress("tracing ranges of shapes"); !boxes.empty(); progress.step()) {
    const Box box = std::move(boxes.back());
    boxes.pop_back();
    const auto broken =
        std::ranges::find(plan.guards, 0, [&](const graph::Guard& guard) { return box.narrowed(guard.holds); });
    if (broken != plan.guards.end()) {
      if (obstacle.empty()) obstacle = broken->message;
    } else if (const std::optional<Dim> pinned = assembler.add(box, chains, calls_in)) {
      auto [lower, upper] = box.halves(*pinned);
      boxes.insert(boxes.end(), {std::move(lower), std::move(upper)});
    } else if (++classes > most_classes) {
      fail(ErrorKind::unsupported, "a kernel pins an extent that varies, and would be compiled for more than {} values",
           most_classes);
    }
  }
  if (classes == 0) fail(ErrorKind::argument, "no extents in these ranges suit the model: {}", obstacle);
  return std::move(assembler).finish(plan.guards);
}

}  // namespace tegula::aot
