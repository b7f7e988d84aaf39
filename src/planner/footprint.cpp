#include "planner/footprint.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "graph/ir/usage.hpp"
#include "plan/chains.hpp"
#include "runtime/memory/host_memory.hpp"

namespace tegula::graph {
namespace {

double bytes_in(const Dims& shape, DType type, Symbols symbols) {
  auto bytes = static_cast<double>(size_of(type));
  for (const Dim& extent : shape) bytes *= static_cast<double>(extent.evaluate(symbols));
  return bytes;
}

std::string subject(const std::vector<std::string>& origins) { return origins.empty() ? "a node" : origins[0]; }

}  // namespace

void check_folding(const Graph& graph) {
  const Usage usage(graph);
  std::set<Value> lasting;
  for (const auto& node : graph.nodes) {
    if (usage.count(node.get()) == 0 || node->is_view() || node->op == Op::constant) continue;
    // An operand that only repeats itself takes no memory, but going through it would take as long.
    if (node->is_constant) runtime::require_memory(bytes_in(node->shape, node->dtype, {}), subject(node->origins));
    for (Value operand : node->operands) {
      if (node->is_constant && node->op != Op::gather)
        runtime::require_memory(bytes_in(operand->shape, operand->dtype, {}), subject(node->origins));
      while (operand->is_view()) operand = operand->operands[0];
      if (!node->is_constant && operand->is_constant && operand->op != Op::constant) lasting.insert(operand);
    }
  }
  double total = 0;
  for (const Value constant : lasting) total += bytes_in(constant->shape, constant->dtype, {});
  runtime::require_memory(total, "computing the model's constants");
}

double output_bytes(const Plan& plan, Symbols symbols) {
  double total = 0;
  for (const Port& output : plan.outputs) total += bytes_in(output.shape, output.dtype, symbols);
  return total;
}

StoredActivations::StoredActivations(const Plan& plan) {
  const auto precedes = [](const std::pair<Dim, Dim>& a, const std::pair<Dim, Dim>& b) {
    return a.first != b.first ? order(a.first, b.first) < 0 : order(a.second, b.second) < 0;
  };
  std::set<std::pair<Dim, Dim>, decltype(precedes)> seen;
  std::map<const Storage*, const Step*> makers;
  for (const std::span<const Step> chain : split_chains(plan.steps))
    for (const Step& step : chain)
      for (const auto& [storage, layout] : step.arguments) {
        if (storage->kind != Storage::Kind::arena) continue;
        const Step* maker = makers.try_emplace(storage.get(), &step).first->second;
        if (maker < chain.data() && seen.emplace(storage->bytes, maker->condition).second)
          distinct_.emplace_back(storage->bytes, maker);
      }
}

void StoredActivations::check(Symbols symbols, int64_t held) const {
  std::pair<int64_t, const Step*> largest = {0, nullptr};
  for (const auto& [bytes, step] : distinct_)
    if (step->condition.evaluate(symbols) != 0 && bytes.evaluate(symbols) > largest.first)
      largest = {bytes.evaluate(symbols), step};
  if (largest.first > held) runtime::require_memory(double(largest.first - held), subject(largest.second->origins));
}

}  // namespace tegula::graph
