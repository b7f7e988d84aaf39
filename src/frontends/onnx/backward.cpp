#include "frontends/onnx/backward.hpp"

#include "graph/autodiff/autodiff.hpp"

namespace tegula::onnx {

std::optional<std::string> forward_kind(std::string_view kind) {
  constexpr std::string_view prefix = "tegula.", suffix = "Backward";
  if (!kind.starts_with(prefix) || !kind.ends_with(suffix)) return std::nullopt;
  return std::string(kind.substr(prefix.size(), kind.size() - prefix.size() - suffix.size()));
}

graph::Values backward(graph::Builder& builder, const NodeSource& node, graph::Values inputs,
                       const std::function<graph::Value(graph::Values)>& forward) {
  expect(!inputs.empty() && inputs[0] != nullptr, "input 0, the gradient of the result, is missing");
  const graph::Value gradient = inputs[0];
  inputs.erase(inputs.begin());
  std::vector<bool> wanted;
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    wanted.push_back(!node.outputs[index].empty());
    expect(!wanted.back() || (index < inputs.size() && inputs[index] != nullptr && is_float(inputs[index]->dtype)),
           "output {} is the gradient of input {}, which must be given, and be of a floating type", index, index + 1);
  }
  return graph::autodiff::gradients(builder, std::move(inputs), wanted, gradient, [&](const graph::Values& given) {
    if (!node.subgraphs().empty()) fail(ErrorKind::unsupported, "the gradient of control flow");
    try {
      return forward(given);
    } catch (const GraphBreak& graph_break) {
      fail(ErrorKind::unsupported, "the gradient of {}", graph_break.feature);
    }
  });
}

}  // namespace tegula::onnx
