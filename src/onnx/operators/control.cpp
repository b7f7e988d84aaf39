// Operators that pass values on.

#include "onnx/operators.hpp"

namespace tegula::onnx::operators {

Results Identity(Node& node) { return node.input(0); }

Results Dropout(Node& node) {
  const Tensor x = node.input(0);
  const std::optional<Tensor> is_training = node.optional_input(2);
  if (is_training && graph::uniform_value(is_training->value()) != 0)
    fail(ErrorKind::unsupported, "Dropout that may be in training mode");
  const Tensor mask = node.wrap(node.graph.scalar(1, node.opset >= 10 ? boolean : x.dtype())).broadcast(x.shape());
  return graph::Values{x.value(), mask.value()};
}

Results If(Node& node) {
  // As an op of a tg::Graph, which has no subgraphs.
  if (!node.has("then_branch") && !node.has("else_branch")) fail(ErrorKind::unsupported, "If without its branches");
  const std::optional<Dims> condition = graph::Builder::dims_of(node.scalar_input(0).cast(boolean).value());
  if (!condition) fail(ErrorKind::unsupported, "If with a condition computed from data");
  const auto arm = [&](std::string_view name) {
    return [&node, name] {
      graph::Values results = node.subgraph(name);
      expect(results.size() == node.output_count(), "'{}' has {} outputs, not {}", name, results.size(),
             node.output_count());
      return results;
    };
  };
  return node.graph.branch(condition->front(), arm("then_branch"), arm("else_branch"));
}

}  // namespace tegula::onnx::operators
