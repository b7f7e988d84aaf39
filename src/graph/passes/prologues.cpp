#include "graph/passes/prologues.hpp"

#include <algorithm>
#include <map>

#include "graph/passes/recomputation.hpp"

namespace tegula::graph {
namespace {

// These kernels have fewer tasks than a row-wise one, and some read an element twice, so a prologue must stay a small
// part of their work.
constexpr size_t most_prologue_ops = 8, most_sources = 3;

// Whether a kernel of its own would do no less work than the anchor would.
bool is_read_about_once(Value anchor, size_t operand) {
  if (anchor->op != Op::gather) return true;
  const Dims& table = anchor->operands[0]->shape;
  // Each of several tables takes all the indices.
  return operand == 0 ? product(anchor->shape).estimate() <= product(table).estimate() : table[0] == 1;
}

// The anchor that alone reads the value, as one input and with no element repeated.
Value sole_reader(const Usage& usage, Value value) {
  if (usage.count(value) != 1 || usage.users(value).empty()) return nullptr;
  const Value user = usage.users(value)[0];
  if (user->op == Op::reshape || user->op == Op::transpose || user->op == Op::slice) return sole_reader(usage, user);
  if (!user->is_anchor()) return nullptr;
  const auto operand = static_cast<size_t>(std::ranges::find(user->operands, value) - user->operands.begin());
  const kernels::Traits traits = user->traits();
  const bool is_input = operand >= traits.first_input && operand < traits.end_of_inputs;
  return is_input && is_read_about_once(user, operand) ? user : nullptr;
}

// Approximate maths is slow, and need not give the same bits in two places.
bool is_exact_and_cheap(Value node) {
  if (node->op != Op::elementwise || node->is_constant) return false;
  const auto& [code, custom, is_loose] = node->as<attr::Elementwise>();
  return !custom && (code == ir::Opcode::cast || ir::info(code).family == ir::Family::elementwise);
}

bool can_be_prologue(const Usage& usage, const Fusion& fusion, const Group& group) {
  const Values& members = group.members;
  const auto is_member = [&](Value value) { return std::ranges::count(members, value) > 0; };
  if (members.size() > most_prologue_ops || !std::ranges::all_of(members, is_exact_and_cheap)) return false;
  size_t sources = 0;
  for (const Value member : members) {
    if (member != members.back() &&
        !(usage.outputs(member).empty() && std::ranges::all_of(usage.users(member), is_member)))
      return false;
    for (const Value operand : member->operands) {
      if (is_member(operand) || uniform_value(operand)) continue;
      const Value root = root_of(operand);
      if (is_member(root) || fusion.recomputed[root->id] > 0 || fusion.left_to_readers[root->id]) return false;
      if (!root->is_constant && !is_only_read(usage, root)) return false;
      // One number is loaded apart from the sources. Anything else that repeats would be loaded for each element.
      if (operand->op != Op::broadcast) ++sources;
      else if (product(operand->operands[0]->shape) != 1) return false;
    }
  }
  return sources > 0 && sources <= most_sources;
}

}  // namespace

void find_prologues(const Usage& usage, Fusion& fusion) {
  std::map<Value, const Group*> led_by;
  for (const Group& group : fusion.groups) led_by[group.leader] = &group;
  for (const Group& group : fusion.groups) {
    const Value last = group.members.back(), anchor = group.leader == nullptr ? sole_reader(usage, last) : nullptr;
    if (anchor == nullptr || !led_by.contains(anchor) || led_by[anchor]->loop != group.loop ||
        !can_be_prologue(usage, fusion, group))
      continue;
    for (const Value member : group.members) fusion.left_to_readers[member->id] = true;
  }
}

}  // namespace tegula::graph
