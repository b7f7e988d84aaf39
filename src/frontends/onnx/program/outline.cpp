#include "frontends/onnx/program/outline.hpp"

#include <algorithm>

namespace tegula::onnx {
namespace {

// Constants are imported by recursion. What lies deeper is computed at each run.
constexpr int constant_depth_limit = 32;

}  // namespace

Outline::Outline(const ModelSource& model) : model_(model) {
  note_outputs(model_.graph);
  add(model_.graph);
  for (const TensorInfo& input : model_.graph.inputs)
    input_extents_ += std::ranges::count_if(input.shape, [](const Extent& extent) { return extent.value < 0; });
}

const ConstantSource* Outline::constant(std::string_view name) const {
  const auto found = constants_.find(name);
  return found != constants_.end() ? &found->second : nullptr;
}

void Outline::note_outputs(const GraphSource& graph) {
  outputs_.insert(graph.outputs.begin(), graph.outputs.end());
  for (const NodeSource& node : graph.nodes)
    for (const GraphSource* subgraph : node.subgraphs()) note_outputs(*subgraph);
}

void Outline::note_if_constant(const NodeSource& node) {
  // A constant is imported for the node that reads it, where it may cause a graph break. An output has no such node.
  if (std::ranges::any_of(node.outputs, [&](const std::string& name) { return outputs_.contains(name); })) return;
  if (!node.subgraphs().empty() || node.op.find("Sequence") != std::string::npos) return;
  int depth = 0;
  for (const std::string_view name : node.names_read()) {
    const ConstantSource* input = constant(name);
    if (input == nullptr || input->depth == constant_depth_limit) return;
    depth = std::max(depth, input->depth + 1);
  }
  for (const std::string& name : node.outputs)
    if (!name.empty()) constants_[name] = {nullptr, &node, depth};
}

void Outline::add(const GraphSource& graph) {
  Subgraph block{&graph, ordered_nodes(graph)};
  for (const auto& [name, elements] : graph.constants) constants_[name] = {&elements};
  std::set<std::string_view> defined;
  for (const TensorInfo& input : graph.inputs) defined.insert(input.name);
  for (size_t place = 0; place < block.nodes.size(); ++place) {
    const NodeSource& node = *block.nodes[place];
    note_if_constant(node);
    for (const GraphSource* subgraph : node.subgraphs()) add(*subgraph);
    for (const std::string_view name : node.names_read()) block.last_reads[name] = place;
    defined.insert(node.outputs.begin(), node.outputs.end());
  }
  for (const std::string& name : graph.outputs) block.last_reads[name] = block.nodes.size();
  std::erase_if(block.last_reads, [&](const auto& read) { return constant(read.first) != nullptr; });
  for (const auto& [name, place] : block.last_reads)
    if (!defined.contains(name)) block.captured.push_back(name);
  blocks_.emplace(&graph, std::move(block));
}

}  // namespace tegula::onnx
