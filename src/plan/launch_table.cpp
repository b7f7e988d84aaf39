#include "plan/launch_table.hpp"

#include <map>
#include <set>
#include <unordered_map>

#include "plan/arena.hpp"
#include "runtime/memory/buffer.hpp"

namespace tegula::graph {
namespace {

constexpr int64_t cache_line = 64;
// The address of a view that gives only its extents. To the interpreter, null would mean that it has no elements.
constexpr int64_t never_read = cache_line;

// A call's words, but that each address is still an offset in its storage. All the chains of a kind share them.
class Template {
 public:
  Template(const Instance& instance, Formulas& formulas) {
    for (const Call::Operand& operand : instance.call->operands) {
      if (const auto* number = std::get_if<Dim>(&operand)) words_.push_back(formulas.of(*number));
      else if (const auto* passed = std::get_if<Call::Passed>(&operand)) words_.push_back({passed->value});
      else add(std::get<Call::View>(operand), *instance.storages, formulas);
    }
  }

  std::vector<Number> on(const Storages& storages, const std::function<Number(const Storage&)>& start_of,
                         Formulas& formulas) const {
    std::vector<Number> words = words_;
    for (const auto& [word, place] : addresses_) words[word] = formulas.sum(start_of(*storages[place]), words[word]);
    return words;
  }

 private:
  void add(const Call::View& view, const Storages& storages, Formulas& formulas) {
    const auto& [shape, strides, offset] = view.layout;
    const Storage* storage = view.storage ? storages[*view.storage] : nullptr;
    if (view.storage) addresses_.emplace_back(words_.size(), *view.storage);
    words_.push_back(storage != nullptr ? formulas.of(offset * bytes_of(storage->dtype))
                                        : Number::constant(never_read));
    for (const Dim& extent : shape) words_.push_back(formulas.of(extent));
    if (storage != nullptr && storage->is_packed) {
      for (const int64_t stride : strides_of(runtime::state_of(storage->data.value())))
        words_.push_back(Number::constant(stride));
      return;
    }
    // As in a Buffer, a stride that no index multiplies is the row-major one.
    for (size_t axis = 0; axis < shape.size(); ++axis)
      words_.push_back(formulas.of(shape[axis] == 1 ? product(std::span(shape).subspan(axis + 1)) : strides[axis]));
  }

  std::vector<Number> words_;
  std::vector<std::pair<size_t, size_t>> addresses_;  // the word, and the storage's place
};

// Gives every storage its address.
class Placer {
 public:
  Placer(const MemoryMap& memory, Formulas& formulas, LaunchTable& table)
      : memory_(memory), formulas_(formulas), table_(table) {}

  void note_use(const Storage& storage, size_t now, Symbols sample) {
    if (storage.kind == Storage::Kind::arena) {
      const auto [entry, is_new] = interval_of_.try_emplace(&storage, intervals_.size());
      if (is_new) intervals_.push_back({memory_.activation_bytes(storage).evaluate(sample), now});
      if (is_new) activations_.push_back(&storage);
      intervals_[entry->second].last = now;
    } else if (!starts_.contains(&storage)) {
      starts_[&storage] = storage.kind == Storage::Kind::known ? add_fills(storage) : memory_.start_of(storage);
    }
  }

  // What outlives one iteration of these launches must be kept through all of them.
  void note_loop(size_t first, size_t end) {
    for (LiveInterval& interval : intervals_)
      if (interval.first < end && interval.last >= first && (interval.first < first || interval.last >= end))
        std::tie(interval.first, interval.last) =
            std::pair(std::min(interval.first, first), std::max(interval.last, end - 1));
  }

  void lay_out_arena() {
    std::vector<std::set<Dim, DimOrder>> sizes(assign_slots(intervals_));
    for (size_t index = 0; index < intervals_.size(); ++index)
      sizes[intervals_[index].slot].insert(memory_.activation_bytes(*activations_[index]));
    std::vector<Number> slot_starts;
    Number& end = table_.arena_bytes = Number::constant(memory_.fills ? 0 : table_.filled_bytes);
    for (const auto& held : sizes) {
      slot_starts.push_back(formulas_.sum(memory_.arena, end));
      Number bytes;
      for (const Dim& size : held) bytes = formulas_.combined(Formula::Kind::max, bytes, formulas_.of(size));
      end = formulas_.sum(end, whole_lines(bytes));
    }
    for (size_t index = 0; index < intervals_.size(); ++index)
      starts_[activations_[index]] = slot_starts[intervals_[index].slot];
  }

  Number operator()(const Storage& storage) const { return starts_.at(&storage); }

 private:
  Number whole_lines(Number bytes) {
    const Number line = Number::constant(cache_line), padded = formulas_.sum(bytes, Number::constant(cache_line - 1));
    return formulas_.product(formulas_.combined(Formula::Kind::quotient, padded, line), line);
  }

  Number add_fills(const Storage& storage) {
    const Number start = formulas_.sum(memory_.fills.value_or(memory_.arena), Number::constant(table_.filled_bytes));
    for (const Dim& element : storage.elements) {
      table_.fills.push_back({table_.filled_bytes, storage.dtype, formulas_.of(element)});
      table_.filled_bytes += bytes_of(storage.dtype);
    }
    table_.filled_bytes = round_up(table_.filled_bytes, cache_line);
    return start;
  }

  const MemoryMap& memory_;
  Formulas& formulas_;
  LaunchTable& table_;
  std::vector<LiveInterval> intervals_;
  Storages activations_;  // in the same order
  std::unordered_map<const Storage*, size_t> interval_of_;
  std::unordered_map<const Storage*, Number> starts_;
};

}  // namespace

LaunchTable make_table(std::span<const Instance> instances, std::span<const Region> regions, const MemoryMap& memory,
                       Symbols sample, Formulas& formulas) {
  LaunchTable table;
  Placer placer(memory, formulas, table);
  std::map<size_t, std::pair<size_t, size_t>> spans;  // by region: its first launch, and the end
  for (size_t now = 0, wave_start = 0; now < instances.size(); ++now) {
    // The launches of a wave run at the same time, so none may take over another's memory.
    if (!instances[now].wave || instances[now].wave != instances[wave_start].wave) wave_start = now;
    for (std::optional<size_t> region = instances[now].region; region; region = regions[*region].outer) {
      spans.try_emplace(*region, now, now).first->second.second = now + 1;
      if (regions[*region].goes_on) placer.note_use(*regions[*region].goes_on, now, sample);
    }
    for (const Call::Operand& operand : instances[now].call->operands)
      if (const auto* view = std::get_if<Call::View>(&operand); view != nullptr && view->storage)
        placer.note_use(*(*instances[now].storages)[*view->storage], wave_start, sample);
  }
  for (const auto& [region, span] : spans) placer.note_loop(span.first, span.second);
  placer.lay_out_arena();
  for (const auto& [region, span] : spans) {
    const auto& [outer, iterations, goes_on] = regions[region];
    table.loops.push_back(
        {span.first, span.second, formulas.of(iterations), goes_on ? std::optional(placer(*goes_on)) : std::nullopt});
  }

  std::map<const Call*, Template> templates;
  for (const Instance& instance : instances) {
    const Template& common = templates.try_emplace(instance.call, instance, formulas).first->second;
    table.words.push_back(common.on(*instance.storages, std::cref(placer), formulas));
  }
  return table;
}

std::vector<Number> words_of(const Instance& instance, const std::function<Number(const Storage&)>& start_of,
                             Formulas& formulas) {
  return Template(instance, formulas).on(*instance.storages, start_of, formulas);
}

}  // namespace tegula::graph
