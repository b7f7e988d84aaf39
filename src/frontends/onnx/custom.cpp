#include "frontends/onnx/custom.hpp"

#include <algorithm>
#include <set>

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

void check_custom_ops(const std::vector<CustomOp>& ops) {
  std::set<std::string_view> kinds;
  for (const CustomOp& op : ops) {
    const auto require = [&](bool holds, std::string_view problem) {
      if (!holds) fail(ErrorKind::argument, "the custom operator '{}' {}", op.kind, problem);
    };
    require(!op.kind.empty(), "needs a kind");
    require(kinds.insert(op.kind).second, "is given twice");
    require(op.on_tiles ? !op.shapes && !op.kernel : op.shapes && op.kernel,
            "needs either `on_tiles`, or both `shapes` and `kernel`");
    require(op.on_tiles || !op.result, "has a shape rule, which gives the types, so it cannot have a `result`");
    const int least = op.on_tiles ? 1 : 0;
    require(op.inputs >= least, fmt::format("has {} inputs, and needs at least {}", op.inputs, least));
  }
}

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
