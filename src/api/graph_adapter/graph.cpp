// tg::Graph: collects ops and tensors, and restates them for the importer.

#include "tegula/graph.hpp"

#include <algorithm>
#include <set>

#include "api/graph_adapter/partition.hpp"
#include "base/internals.hpp"
#include "graph/ops/custom_calls.hpp"

namespace tegula {
namespace {

onnx::NodeSource node_of(const Operation& op) {
  onnx::NodeSource node{op.name, op.kind, op.inputs, op.outputs, {}};
  for (const auto& [name, attribute] : op.attributes)
    node.attributes.emplace(name, std::visit([](const auto& value) { return onnx::Attribute(value); }, attribute));
  return node;
}

}  // namespace

Graph::Graph(int opset, std::vector<CustomOp> custom_ops) : opset_(opset), custom_ops_(std::move(custom_ops)) {
  if (opset < 1) fail(ErrorKind::argument, "an opset is a positive number, got {}", opset);
  graph::ops::check_custom_ops(custom_ops_);
}

void Graph::check_new(const std::string& name) const {
  if (name.empty()) fail(ErrorKind::argument, "a tensor needs a name");
  if (tensors_.contains(name) || constants_.contains(name))
    fail(ErrorKind::argument, "the tensor '{}' was added before", name);
}

void Graph::add_tensor(TensorInfo tensor) {
  check_new(tensor.name);
  api::check_tensor(tensor);
  tensors_[tensor.name] = std::move(tensor);
}

void Graph::add_constant(std::string name, Buffer elements) {
  check_new(name);
  if (detail::Internals::state(elements) == nullptr)
    fail(ErrorKind::argument, "the constant '{}' is a Buffer that was moved from", name);
  constants_.emplace(std::move(name), std::move(elements));
}

void Graph::add_op(Operation op) {
  const auto first = std::ranges::find_if_not(op.outputs, &std::string::empty);
  if (op.kind.empty() || first == op.outputs.end())
    fail(ErrorKind::argument, "an op needs a kind and an output, but {} '{}' lacks one", op.kind, op.name);
  if (op.name.empty()) op.name = *first;
  ops_.push_back(std::move(op));
}

void Graph::mark_output(std::string name) { marked_.push_back(std::move(name)); }

std::vector<Partition> Graph::get_partitions(const Device& device, PartitionPolicy policy) const {
  api::Description whole{{opset_, {}, custom_ops_}, ops_, tensors_};
  onnx::GraphSource& source = whole.source.graph;
  std::set<std::string_view> made;
  for (const Operation& op : ops_) {
    source.nodes.push_back(node_of(op));
    made.insert(op.outputs.begin(), op.outputs.end());
  }
  for (const onnx::NodeSource& node : source.nodes)
    for (const std::string& name : node.inputs)
      if (!name.empty() && !made.contains(name) && !tensors_.contains(name) && !constants_.contains(name))
        fail(ErrorKind::argument, "{} reads '{}', which no op makes, and which was not added", node.label(), name);
  for (const std::string& name : marked_)
    if (name.empty() || !made.contains(name)) fail(ErrorKind::argument, "no op makes the output '{}'", name);
  for (const auto& [name, tensor] : tensors_)
    if (!made.contains(name)) source.inputs.push_back(tensor);
  source.constants.assign(constants_.begin(), constants_.end());
  source.outputs = marked_;

  std::vector<Partition> partitions;
  for (api::Part& part : api::blaming_caller([&] { return api::split(whole, device, policy); }))
    partitions.push_back(detail::Internals::make<Partition>(std::make_shared<const api::Part>(std::move(part))));
  return partitions;
}

}  // namespace tegula
