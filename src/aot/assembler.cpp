#include "aot/assembler.hpp"

#include <algorithm>

#include "aot/formulas.hpp"
#include "aot/specialiser.hpp"
#include "plan/arena.hpp"
#include "runtime/launch/host_code.hpp"
#include "runtime/memory/buffer.hpp"
#include "runtime/progress.hpp"

namespace tegula::aot {
namespace {

using cpu::Standalone;
using graph::Storage;
using graph::Tensor;
using Kind = Interface::Kind;

constexpr int64_t cache_line = 64;
// Each value of a pinned extent is a class of its own.
constexpr size_t most_classes = 256;
// A program's code reaches its data by 32-bit offsets, and the weights lie between the two.
constexpr size_t most_weight_bytes = 2'000'000'000;

using Starts = std::map<const Storage*, Number>;

class Assembler {
 public:
  Assembler(const Interface& interface, const Target& target)
      : interface_(interface),
        program_{interface.name, interface.threads},
        formulas_(Standalone::first_parameter + interface.parameters.size(), interface.symbols.size()),
        specialiser_(interface, target) {
    const Box whole(interface.ranges);
    for (const auto& [name, kind, dtype, shape] : interface.parameters) {
      const Dim bytes = whole.narrowed(product(shape) * bytes_of(dtype));
      whole.greatest(bytes);  // or it refuses them
      places_[kind].push_back(Standalone::first_parameter + program_.parameters.size());
      program_.parameters.push_back({kind, dtype, formulas_.of(bytes)});
    }
    for (const Range& range : interface.ranges)
      program_.parameters.push_back({Kind::extent, i64, {}, range.least, range.greatest});
  }

  // Unless a kernel pins an extent that varies in the box, which it then gives.
  std::optional<Dim> add(const Box& box, const std::vector<Call>& calls) {
    std::vector<size_t> kernels;
    for (const Call& call : calls) {
      const std::variant<size_t, Dim> found = specialiser_.specialise(call, box);
      if (const auto* pinned = std::get_if<Dim>(&found)) return *pinned;
      kernels.push_back(std::get<size_t>(found));
    }
    const Number inside = formulas_.of(box.contains());
    program_.suits = formulas_.combined(Formula::Kind::sum, program_.suits, inside);
    const Starts starts = place(calls, box, inside);
    for (size_t index = 0; index < calls.size(); ++index) {
      const Number condition = formulas_.combined(Formula::Kind::product, inside, formulas_.of(calls[index].condition));
      program_.launches.push_back({condition, kernels[index], words_of(calls[index], starts)});
      if (interface_.symbols.empty()) check_requires(program_.launches.back());
    }
    return std::nullopt;
  }

  Standalone finish(const std::vector<graph::Guard>& guards) && {
    for (const graph::Guard& guard : guards)
      program_.suits = formulas_.combined(Formula::Kind::product, program_.suits, formulas_.of(guard.holds));
    program_.formulas = formulas_.list();
    program_.kernels = std::move(specialiser_.modules);
    return std::move(program_);
  }

 private:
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

  // Each activation has room for the most that it is in the box. What holds extents is filled first, and stays.
  Starts place(const std::vector<Call>& calls, const Box& box, Number inside) {
    Starts starts;
    std::vector<graph::LiveInterval> intervals;
    std::map<const Storage*, size_t> interval_of;
    int64_t filled = 0;
    for (size_t now = 0; now < calls.size(); ++now)
      for (const Operand& operand : calls[now].operands) {
        const auto* tensor = std::get_if<Tensor>(&operand);
        if (tensor == nullptr || !tensor->storage || starts.contains(tensor->storage.get())) continue;
        const Storage& storage = *tensor->storage;
        if (storage.kind == Storage::Kind::arena) {
          const auto [interval, is_new] = interval_of.try_emplace(&storage, intervals.size());
          if (is_new) intervals.push_back({std::max<int64_t>(box.greatest(storage.bytes), 0), now});
          intervals[interval->second].last = now;
        } else if (storage.kind == Storage::Kind::known) {
          starts[&storage] = {Standalone::workspace_address, filled};
          for (const Dim& element : storage.elements) {
            program_.fills.push_back({inside, filled, storage.dtype, formulas_.of(element)});
            filled += bytes_of(storage.dtype);
          }
          filled = round_up(filled, cache_line);
        } else if (storage.kind == Storage::Kind::constant) {
          starts[&storage] = add_weights(storage.data.value());
        } else {
          starts[&storage] = {
              places_[storage.kind == Storage::Kind::input ? Kind::input : Kind::output][storage.index]};
        }
      }
    program_.arena_bytes = std::max(program_.arena_bytes, filled + plan_arena(intervals));
    for (const auto& [storage, interval] : interval_of)
      starts[storage] = {Standalone::workspace_address, filled + intervals[interval].start};
    return starts;
  }

  // As runtime::Launch has them.
  std::vector<Number> words_of(const Call& call, const Starts& starts) {
    std::vector<Number> words;
    const auto append = [&](const Dims& dims) {
      for (const Dim& dim : dims) words.push_back(formulas_.of(dim));
    };
    for (const Operand& operand : call.operands) {
      if (const auto* number = std::get_if<Dim>(&operand)) {
        append({*number});
      } else if (const auto* passed = std::get_if<Passed>(&operand)) {
        words.push_back({Standalone::first_parameter + passed->parameter});
      } else {
        const auto& [storage, layout] = std::get<Tensor>(operand);
        words.push_back(storage ? formulas_.combined(Formula::Kind::sum, starts.at(storage.get()),
                                                     formulas_.of(layout.offset * bytes_of(storage->dtype)))
                                : Number{Standalone::workspace_address});
        append(layout.shape);
        append(storage && storage->is_packed ? graph::to_dims(strides_of(runtime::state_of(storage->data.value())))
                                             : layout.strides);
      }
    }
    return words;
  }

  // Where nothing varies, a call that could never run is refused now.
  void check_requires(const Standalone::Launch& given) const {
    if (places_.contains(Kind::scalar)) return;
    const ir::Module& module = specialiser_.modules[given.kernel];
    runtime::Launch launch;
    for (const Number& word : given.words) launch.words.push_back(word.plus);
    if (const auto refusal = runtime::HostCode(module).run(launch))
      fail(ErrorKind::argument, refusal->location, "kernel \"{}\" cannot take these shapes: {}", module.kernel.name,
           refusal->why);
  }

  const Interface& interface_;
  Standalone program_;
  Formulas formulas_;
  Specialiser specialiser_;
  std::map<Kind, std::vector<size_t>> places_;  // the parameters' values
  // By their addresses, which holding the buffer keeps from being used again; and where they start.
  std::map<std::pair<std::uintptr_t, std::uintptr_t>, std::pair<Buffer, int64_t>> weights_;
};

}  // namespace

Standalone assemble(const Interface& interface, std::vector<Box> boxes, const std::vector<graph::Guard>& guards,
                    const Target& target, const std::function<std::vector<Call>(const Box&)>& calls_in) {
  Assembler assembler(interface, target);
  std::string obstacle;
  size_t classes = 0;
  for (runtime::Progress progress("tracing ranges of shapes"); !boxes.empty(); progress.step()) {
    const Box box = std::move(boxes.back());
    boxes.pop_back();
    const auto broken =
        std::ranges::find(guards, 0, [&](const graph::Guard& guard) { return box.narrowed(guard.holds); });
    if (broken != guards.end()) {
      if (obstacle.empty()) obstacle = broken->message;
    } else if (const std::optional<Dim> pinned = assembler.add(box, calls_in(box))) {
      auto [lower, upper] = box.halves(*pinned);
      boxes.insert(boxes.end(), {std::move(lower), std::move(upper)});
    } else if (++classes > most_classes) {
      fail(ErrorKind::unsupported, "a kernel pins an extent that varies, and would be compiled for more than {} values",
           most_classes);
    }
  }
  if (classes == 0) fail(ErrorKind::argument, "no extents in these ranges suit the model: {}", obstacle);
  return std::move(assembler).finish(guards);
}

}  // namespace tegula::aot
