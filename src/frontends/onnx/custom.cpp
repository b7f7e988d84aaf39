#include "frontends/onnx/custom.hpp"

#include <algorithm>

namespace tegula::onnx {
namespace {

// The operator's defaults, but for those that the node sets.
Attributes attributes_of(const CustomOp& op, const Node& node) {
  Attributes attributes = op.attributes;
  for (auto& entry : attributes)
    std::visit([&](auto& value) { value = node.attribute(entry.first, value); }, entry.second);
  return attributes;
}

}  // namespace

const CustomOp* CustomOps::find(const std::string& kind) const {
  const auto found = std::ranges::find(ops_, kind, &CustomOp::kind);
  return found != ops_.end() ? &*found : nullptr;
}

graph::Values CustomOps::build(const NodeSource& source, Node& node) {
  const CustomOp& op = *find(source.op);
  graph::Values operands;
  for (int index = 0; index < op.inputs; ++index) operands.push_back(node.input(index).value());
  const std::vector<std::string> names(source.inputs.begin(), source.inputs.begin() + op.inputs);
  return calls_.build(node.graph, op, attributes_of(op, node), std::move(operands), names);
}

}  // namespace tegula::onnx
