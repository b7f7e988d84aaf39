#include "plan/chains.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include "runtime/memory/device_memory.hpp"

namespace tegula::graph {
namespace {

// Both keep the work linear in the size of the graph.
constexpr std::ptrdiff_t farthest_move = 32;
constexpr size_t longest_chain = 256;
constexpr double most_tiny_elements = 4096;

bool can_be_a_stage(const Step& step) {
  // A nest would write a pool's padding out, and a tap there could then win.
  const auto* pool = step.fused.family ? std::get_if<kernels::Pool>(&*step.fused.family) : nullptr;
  if (step.stands_alone || (pool != nullptr && pool->reduction == Reduction::argmax)) return false;
  return step.fused.family ? step.fused.traits().joins_nests : !step.fused.custom;
}

// How many of the reader's arguments lie in the storage.
size_t reads(const Step& reader, const Storage* storage) {
  size_t count = 0;
  for (size_t index = 0; index < reader.arguments.size(); ++index)
    count += reader.arguments[index].storage.get() == storage && !reader.writes(index) ? 1 : 0;
  return count;
}

bool feeds(const Step& writer, const Step& reader) {
  for (size_t index = 0; index < writer.arguments.size(); ++index)
    if (writer.writes(index) && reads(reader, writer.arguments[index].storage.get()) > 0) return true;
  return false;
}

// Whether all that the writer makes is the reader's rows, and nothing else reads it.
bool only_feeds(const Step& writer, const Step& reader) {
  if (!can_be_a_stage(writer) || !can_be_a_stage(reader) || !feeds(writer, reader)) return false;
  for (size_t index = 0; index < writer.arguments.size(); ++index) {
    const Storage* storage = writer.arguments[index].storage.get();
    if (!writer.writes(index)) continue;
    if (reader.fused.anchor() ? storage != reader.arguments[0].storage.get() : !writer.fused.anchor()) return false;
    if (storage->accesses != 1 + reads(reader, storage)) return false;
  }
  return true;
}

bool are_siblings(const Step& a, const Step& b) {
  return a.is_matmul() && b.is_matmul() && !a.is_batched() && a.arguments[0] == b.arguments[0];
}

// Gives equal things equal numbers.
template <class Thing, class Order = std::less<>>
class Numbering {
 public:
  int64_t operator()(const Thing& thing) { return numbers_.try_emplace(thing, numbers_.size()).first->second; }

 private:
  std::map<Thing, int64_t, Order> numbers_;
};

// Numbers chains by all that their scheduling and their kernels depend on.
class Kinds {
 public:
  size_t of(const Chain& chain) {
    key_.clear();
    for (const Step& step : chain.steps) note(step, chain.storages);
    for (const Storage* storage : chain.storages) {
      const runtime::BufferState* data = storage->data ? &runtime::state_of(*storage->data) : nullptr;
      key_.insert(key_.end(), {int64_t(storage->kind), int64_t(storage->dtype), int64_t(storage->accesses),
                               storage->is_settled ? 1 : 0, data != nullptr ? data->panel : 0,
                               data != nullptr ? std::bit_cast<Word>(data->data) % runtime::buffer_alignment : 0});
    }
    return static_cast<size_t>(chains_(key_));
  }

 private:
  void note(const Dims& dims) {
    key_.push_back(std::ssize(dims));
    for (const Dim& dim : dims) key_.push_back(dims_(dim));
  }

  void note(const Step& step, const Storages& storages) {
    key_.insert(key_.end(), {fused_ops_(step.fused), step.depth_is_fixed ? 1 : 0, dims_(step.condition)});
    note(step.space);
    note(step.pads);
    for (const kernels::RowAxis& axis : step.axes)
      key_.push_back(int(axis.fixed) + 2 * int(axis.reduced) + 4 * int(axis.crossed));
    for (const auto& [storage, layout] : step.arguments) {
      key_.insert(key_.end(), {std::ranges::find(storages, storage.get()) - storages.begin(), dims_(layout.offset)});
      note(layout.shape);
      note(layout.strides);
    }
  }

  Shape key_;
  Numbering<FusedOp> fused_ops_;
  Numbering<Dim, DimOrder> dims_;
  Numbering<Shape> chains_;
};

}  // namespace

bool may_be_tiny(const Step& step) {
  const bool is_one_update =
      step.fused.anchor() == Op::scatter && product(step.arguments[1].layout.shape).bounds().low <= 1;
  if (step.stands_alone || step.fused.custom || (step.fused.family && !is_one_update)) return false;
  return product(is_one_update ? step.arguments[2].layout.shape : step.space).bounds().low <= most_tiny_elements;
}

// Each step in turn moves up to its sibling, or else fetches down the run of steps that work only for it.
void gather_chains(std::vector<Step>& steps) {
  auto region_start = steps.begin();
  for (auto step = steps.begin(); step != steps.end(); ++step) {
    if (step->region != region_start->region) region_start = step;
    const auto earliest = step - std::min(step - region_start, farthest_move);
    auto after = step;
    while (after != earliest && !feeds(after[-1], *step) && !are_siblings(after[-1], *step)) --after;
    if (after != earliest && are_siblings(after[-1], *step)) {
      std::rotate(after, step, step + 1);
      continue;
    }
    auto end = step;
    while (end != earliest && !only_feeds(end[-1], *step)) --end;
    if (end == earliest || end == step) continue;
    auto first = end - 1;
    while (first != earliest && only_feeds(first[-1], *first) && first[-1].is_batched() >= first->is_batched()) --first;
    const auto depends = [&](const Step& between) {
      return std::any_of(first, end, [&](const Step& moved) { return feeds(moved, between); });
    };
    const bool has_sibling = first != steps.begin() && are_siblings(first[-1], *first);
    if (!has_sibling && !are_siblings(*first, *end) && std::none_of(end, step, depends)) std::rotate(first, end, step);
  }
}

std::vector<std::span<const Step>> split_chains(std::span<const Step> steps) {
  std::vector<std::span<const Step>> chains;
  const Step* anchor = nullptr;  // the latest in this chain
  size_t first = 0;
  for (size_t index = 0; index < steps.size(); ++index) {
    const Step& step = steps[index];
    const auto is_linked_to = [&](const Step& before) {
      // Only a GPU has waves.
      if (step.wave && may_be_tiny(step) && may_be_tiny(before)) return true;
      return can_be_a_stage(step) && can_be_a_stage(before) && (feeds(before, step) || are_siblings(before, step)) &&
             (anchor == nullptr || !step.fused.anchor() || anchor->is_batched() == step.is_batched());
    };
    const bool continues = index > first && index - first < longest_chain && step.region == steps[first].region &&
                           is_linked_to(steps[index - 1]);
    if (index > first && !continues) {
      chains.push_back(steps.subspan(first, index - first));
      first = index;
      anchor = nullptr;
    }
    if (step.fused.anchor()) anchor = &step;
  }
  if (!steps.empty()) chains.push_back(steps.subspan(first));
  return chains;
}

Storages storages_of(std::span<const Step> steps) {
  Storages storages;
  for (const Step& step : steps)
    for (const Tensor& tensor : step.arguments)
      if (std::ranges::count(storages, tensor.storage.get()) == 0) storages.push_back(tensor.storage.get());
  return storages;
}

std::vector<Chain> chains_of(const Plan& plan) {
  std::vector<Chain> chains;
  Kinds kinds;
  for (const std::span<const Step> steps : split_chains(plan.steps)) {
    Chain& chain = chains.emplace_back(Chain{steps, storages_of(steps)});
    chain.kind = kinds.of(chain);
  }
  return chains;
}

}  // namespace tegula::graph
