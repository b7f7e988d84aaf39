// Most passes change few nodes. So a node whose operands are as they were is moved into the new graph, and not copied.

#include "graph/ir/rewriter.hpp"

#include <algorithm>
#include <unordered_map>

#include "graph/ir/usage.hpp"

namespace tegula::graph {
namespace {

// For each node, the condition under which it is needed.
Dims conditions_of(const Graph& graph, const Usage& usage) {
  Dims conditions;
  for (const auto& node : graph.nodes) conditions.push_back(usage.needed(node.get()));
  for (const NamedValue& input : graph.inputs) conditions[input.value->id] = 1;
  // A kernel writes all its results, whichever of them are read.
  for (const auto& node : graph.nodes)
    if (const auto* call = std::get_if<attr::Call>(&node->attributes); call && usage.needed(node.get()) != 0)
      for (Dim& sibling : std::span(conditions).subspan(node->id - call->result, call->results))
        sibling = maximum(sibling, usage.needed(node.get()));
  return conditions;
}

}  // namespace

class Rewriter {
 public:
  explicit Rewriter(Graph& old) : old_(old) {
    builder_.graph_ = {{}, old.inputs, old.outputs, old.symbols, std::move(old.guards)};
    for (const Guard& guard : builder_.graph_.guards) builder_.guarded_.insert(guard.holds);
  }

  Graph run(const Rule& rule) && {
    const Usage usage(old_);
    const Dims conditions = conditions_of(old_, usage);
    for (size_t id = 0; id < conditions.size(); ++id) {
      if (conditions[id] == 0) continue;
      const Value before = old_.nodes[id].get();
      const size_t uses = usage.count(before);
      Value after = carry_over(old_.nodes[id]);
      // What the rule requires of the shapes need hold only where the node runs.
      builder_.reached_ = conditions[id];
      if (const Value replacement = rule(builder_, after))
        after = replacement->shape == after->shape ? replacement : builder_.reshape(replacement, after->shape);
      builder_.uses_[after] += uses;
      if (after != before) replaced_.emplace(before, after);
    }
    for (NamedValue& output : builder_.graph_.outputs) output.value = current(output.value);
    return std::move(builder_).finish();
  }

 private:
  Value current(Value value) const {
    const auto found = replaced_.find(value);
    return found != replaced_.end() ? found->second : value;
  }

  Value carry_over(std::unique_ptr<Node>& node) {
    builder_.set_origins(node->origins);
    builder_.allow_tf32(node->allows_tf32);
    builder_.reached_ = 0;  // its guards are there already
    if (std::ranges::none_of(node->operands, [&](Value operand) { return replaced_.contains(operand); })) {
      Node* const kept = builder_.intern(node);
      builder_.note_origins(*kept);
      return kept;
    }
    Values operands;
    for (const Value operand : node->operands) operands.push_back(current(operand));
    return builder_.with_operands(node.get(), std::move(operands));
  }

  Graph& old_;
  Builder builder_;
  std::unordered_map<Value, Value> replaced_;
};

void rewrite(Graph& graph, const Rule& rule) { graph = Rewriter(graph).run(rule); }

void remove_dead_nodes(Graph& graph) {
  rewrite(graph, [](Builder& /*builder*/, Value /*node*/) { return nullptr; });
}

}  // namespace tegula::graph
