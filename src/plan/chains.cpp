#include "plan/chains.hpp"

#include <algorithm>

namespace tegula::graph {
namespace {

// Both keep the work linear in the size of the graph.
constexpr std::ptrdiff_t farthest_move = 32;
constexpr size_t longest_chain = 256;

bool can_be_a_stage(const Step& step) {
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
  return a.fused.anchor() == Op::matmul && b.fused.anchor() == Op::matmul && !a.is_batched() &&
         a.arguments[0] == b.arguments[0];
}

}  // namespace

// Each step in turn moves up to its sibling, or else fetches down the run of steps that work only for it.
void gather_chains(std::vector<Step>& steps) {
  for (auto step = steps.begin(); step != steps.end(); ++step) {
    const auto earliest = step - std::min(step - steps.begin(), farthest_move);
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
    const bool continues = index > first && index - first < longest_chain && can_be_a_stage(step) &&
                           can_be_a_stage(steps[index - 1]) &&
                           (feeds(steps[index - 1], step) || are_siblings(steps[index - 1], step)) &&
                           (anchor == nullptr || !step.fused.anchor() || anchor->is_batched() == step.is_batched());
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

}  // namespace tegula::graph
