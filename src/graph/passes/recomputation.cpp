#include "graph/passes/recomputation.hpp"

#include <algorithm>
#include <ranges>

#include "base/dtype.hpp"

namespace tegula::graph {
namespace {

// A batch norm's shift takes about 20. The kernels that read such vectors must also keep within their limit on
// operands.
constexpr size_t most_steps = 24;

// Whether `holds` is true of each node that reads the value, through any views. It hears if one of those broadcasts.
bool all_readers(const Usage& usage, Value value, bool is_broadcast, const auto& holds) {
  return usage.outputs(value).empty() && std::ranges::all_of(usage.users(value), [&](Value user) {
           return user->is_view() ? all_readers(usage, user, is_broadcast || user->op == Op::broadcast, holds)
                                  : holds(user, is_broadcast);
         });
}

// Whether it writes only memory of its own.
bool is_plain(Value node) { return node->kind() == OpKind::row_wise || (node->is_anchor() && !node->traits().updates); }

bool stays_unchanged(const Usage& usage, Value value) {
  return value->is_constant || (value->op == Op::input && is_only_read(usage, value));
}

// What a reader spends on each element of a value that it computes itself.
struct Effort {
  size_t steps;
  int64_t bytes;  // of full-size tensors that it loads, which must be no more than the f32 itself would be
};
constexpr int64_t most_bytes = 4;

// Each kernel gets the same bits from these.
bool is_cheap(Value node) {
  using enum ir::Opcode;
  return node->dtype == f32 && !node->is_constant &&
         std::ranges::any_of(std::array{cast, neg, add, sub, mul}, [&](ir::Opcode code) { return node->is(code); });
}

}  // namespace

bool is_only_read(const Usage& usage, Value value) {
  return std::ranges::all_of(usage.users(value),
                             [&](Value user) { return user->is_view() ? is_only_read(usage, user) : is_plain(user); });
}

std::vector<size_t> find_recomputed(const Graph& graph, const Usage& usage) {
  std::vector<size_t> steps(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    if (node->op != Op::elementwise || node->is_constant || node->as<attr::Elementwise>().custom) continue;
    size_t total = 1;
    for (const Value operand : node->operands) {
      const Value root = root_of(operand);
      total += steps[root->id] > 0 ? steps[root->id] : stays_unchanged(usage, root) ? 1 : most_steps;
    }
    if (total <= most_steps) steps[node->id] = total;
  }
  // Readers come first, since a value that is stored after all needs its operands stored too.
  const auto recomputes = [&](Value user, bool is_broadcast) {
    return steps[user->id] > 0 ||
           (is_broadcast && user->op == Op::elementwise && !user->as<attr::Elementwise>().custom);
  };
  for (const auto& node : graph.nodes | std::views::reverse)
    if (steps[node->id] > 0 && !all_readers(usage, node.get(), false, recomputes)) steps[node->id] = 0;
  // And a value that reads a stored one cannot wait for later, when that one's memory may have another use.
  for (const auto& node : graph.nodes)
    for (const Value operand : node->operands)
      if (steps[node->id] > 0 && steps[root_of(operand)->id] == 0 && !stays_unchanged(usage, root_of(operand)))
        steps[node->id] = 0;
  return steps;
}

std::vector<bool> find_left_to_readers(const Graph& graph, const Usage& usage, const std::vector<size_t>& recomputed) {
  std::vector<std::optional<Effort>> efforts(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    if (!is_cheap(node.get()) || recomputed[node->id] > 0 || usage.count(node.get()) == 0) continue;
    const auto is_row_wise = [](Value user, bool /*is_broadcast*/) { return user->kind() == OpKind::row_wise; };
    if (!all_readers(usage, node.get(), false, is_row_wise)) continue;
    Effort total{1, 0};
    for (const Value operand : node->operands) {
      const Value root = root_of(operand);
      if (uniform_value(operand)) continue;
      Effort own =
          efforts[root->id].value_or(Effort{1, bytes_of(root->dtype) < 4 ? bytes_of(root->dtype) : most_bytes + 1});
      if (operand->op == Op::broadcast) own.bytes = 0;
      const bool stays = efforts[root->id] || root->is_constant ||
                         ((is_plain(root) || root->op == Op::input) && is_only_read(usage, root));
      total = {total.steps + (stays ? own.steps : most_steps), total.bytes + own.bytes};
    }
    if (total.steps <= most_steps / 2 && total.bytes <= most_bytes) efforts[node->id] = total;
  }
  std::vector<bool> are_left;
  for (const std::optional<Effort>& effort : efforts) are_left.push_back(effort.has_value());
  return are_left;
}

}  // namespace tegula::graph
