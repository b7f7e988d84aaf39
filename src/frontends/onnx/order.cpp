#include <map>
#include <set>

#include "base/error.hpp"
#include "frontends/onnx/source.hpp"

namespace tegula::onnx {
namespace {

using Names = std::set<std::string_view>;
// The node that defines each name: none for an input or a constant.
using Producers = std::map<std::string_view, const NodeSource*>;

Producers producers_of(const GraphSource& graph) {
  Producers producers;
  const auto define = [&](const std::string& name, const NodeSource* node) {
    if (!name.empty() && !producers.emplace(name, node).second)
      fail(ErrorKind::file, "{}'{}' is defined twice", node ? node->label() + ": " : "", name);
  };
  for (const TensorInfo& input : graph.inputs) define(input.name, nullptr);
  for (const auto& [name, buffer] : graph.constants) define(name, nullptr);
  for (const std::string& name : graph.unusable) define(name, nullptr);
  for (const NodeSource& node : graph.nodes)
    for (const std::string& name : node.outputs) define(name, &node);
  return producers;
}

}  // namespace

Names NodeSource::names_read() const {
  Names names(inputs.begin(), inputs.end());
  for (const GraphSource* subgraph : subgraphs()) {
    Names inner(subgraph->outputs.begin(), subgraph->outputs.end());
    for (const NodeSource& inner_node : subgraph->nodes) inner.merge(inner_node.names_read());
    for (const auto& [defined, producer] : producers_of(*subgraph)) inner.erase(defined);
    names.merge(inner);
  }
  names.erase("");
  return names;
}

std::vector<const GraphSource*> NodeSource::subgraphs() const {
  std::vector<const GraphSource*> graphs;
  for (const auto& [key, attribute] : attributes)
    if (const auto* graph = std::get_if<std::shared_ptr<const GraphSource>>(&attribute)) graphs.push_back(graph->get());
  return graphs;
}

std::vector<const NodeSource*> ordered_nodes(const GraphSource& graph) {
  const Producers producers = producers_of(graph);
  std::vector<const NodeSource*> order;
  std::map<const NodeSource*, bool> is_placed;  // false while it waits for its inputs
  // Depth first, with a stack of its own: a chain of nodes can be very long.
  std::vector<std::pair<const NodeSource*, Names>> waiting;
  const auto visit = [&](const NodeSource* node) {
    const auto [entry, is_new] = is_placed.emplace(node, false);
    if (is_new) waiting.emplace_back(node, node->names_read());
    else if (!entry->second) fail(ErrorKind::file, "{}: it depends on its own output, in a cycle", node->label());
  };
  for (const NodeSource& root : graph.nodes) {
    for (visit(&root); !waiting.empty();) {
      auto& [node, names] = waiting.back();
      if (names.empty()) {
        is_placed[order.emplace_back(node)] = true;
        waiting.pop_back();
      } else if (const auto producer = producers.find(names.extract(names.begin()).value());
                 producer != producers.end() && producer->second) {
        visit(producer->second);
      }
    }
  }
  return order;
}

}  // namespace tegula::onnx
