// Operators that pass values on. Those that are handed over to the host are in program/.

#include <algorithm>

#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/regions.hpp"

namespace tegula::onnx::operators {

Results Identity(Node& node) { return node.input(0); }

Results If(Node& node) {
  // As an op of a tg::Graph, which has no subgraphs.
  if (!node.has("then_branch") && !node.has("else_branch")) fail(ErrorKind::unsupported, "If without its branches");
  const std::optional<Dims> condition = graph::Builder::dims_of(node.scalar_input(0).cast(boolean).value());
  if (!condition) return if_as_regions(node);
  graph::Values first;
  const auto arm = [&](std::string_view name) {
    return [&, name] {
      graph::Values results = node.subgraph(name);
      expect(results.size() == node.output_count(), "'{}' has {} outputs, not {}", name, results.size(),
             node.output_count());
      if (first.empty()) first = results;
      if (!std::ranges::equal(first, results, {}, &graph::Node::rank, &graph::Node::rank))
        Node::hand_over("If with branches whose results differ in rank");
      return results;
    };
  };
  return node.graph.branch(condition->front(), arm("then_branch"), arm("else_branch"));
}

Results ConcatFromSequence(Node& /*node*/) { Node::hand_over("a sequence"); }
Results SequenceAt(Node& /*node*/) { Node::hand_over("a sequence"); }
Results SequenceConstruct(Node& /*node*/) { Node::hand_over("a sequence"); }
Results SequenceEmpty(Node& /*node*/) { Node::hand_over("a sequence"); }
Results SequenceErase(Node& /*node*/) { Node::hand_over("a sequence"); }
Results SequenceInsert(Node& /*node*/) { Node::hand_over("a sequence"); }
Results SequenceLength(Node& /*node*/) { Node::hand_over("a sequence"); }
Results SplitToSequence(Node& /*node*/) { Node::hand_over("a sequence"); }

}  // namespace tegula::onnx::operators
