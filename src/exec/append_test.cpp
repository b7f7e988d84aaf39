#include "exec/append_test.hpp"

#include <algorithm>
#include <map>

namespace tegula::graph {

std::optional<AppendTest> append_test_of(const Graph& graph) {
  Values tests;
  for (const auto& node : graph.nodes)
    if (node->op == Op::extend && node->operands[0]->op == Op::input && !constants(node->operands[0]->shape) &&
        std::ranges::count(tests, node->operands[2]) == 0)
      tests.push_back(node->operands[2]);
  if (tests.empty()) return std::nullopt;

  std::vector<bool> is_needed(graph.nodes.size());
  for (const Value test : tests) is_needed[test->id] = true;
  for (size_t id = graph.nodes.size(); id-- > 0;)
    for (const Value operand : graph.nodes[id]->operands)
      is_needed[operand->id] = is_needed[operand->id] || is_needed[id];
  // A kernel writes all its results, whichever of them are read.
  for (const auto& node : graph.nodes)
    if (const auto* call = std::get_if<attr::Call>(&node->attributes); call != nullptr && is_needed[node->id])
      std::fill_n(is_needed.begin() + static_cast<int64_t>(node->id) - call->result, call->results, true);

  Graph test{.nodes = {}, .inputs = {}, .outputs = {}, .symbols = graph.symbols, .guards = {}};
  std::map<Value, Value> copies;
  std::vector<size_t> places;
  for (const auto& node : graph.nodes) {
    if (!is_needed[node->id]) continue;
    auto copy = std::make_unique<Node>(*node);
    for (Value& operand : copy->operands) operand = copies.at(operand);
    if (auto* input = std::get_if<attr::Input>(&copy->attributes)) {
      places.push_back(static_cast<size_t>(std::exchange(input->place, std::ssize(places))));
      test.inputs.push_back({graph.inputs[places.back()].name, copy.get()});
    }
    copies[node.get()] = test.append(std::move(copy));
  }
  for (const Value each : tests) test.outputs.push_back({"only_appends", copies.at(each)});
  return AppendTest{std::move(test), std::move(places)};
}

}  // namespace tegula::graph
