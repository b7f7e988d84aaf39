#pragma once

// Builds nodes into one graph: a whole model's, or a segment's.

#include <map>
#include <set>
#include <string>

#include "frontends/onnx/custom.hpp"
#include "frontends/onnx/node.hpp"

namespace tegula::onnx {

// The values in reach, by name. A null stands for one that could not be built.
struct Scope {
  const Scope* outer = nullptr;
  std::map<std::string_view, graph::Value> values = {};
};

class Importer {
 public:
  Importer(const ModelSource& model, UnsupportedFeatures found, Node::Recall recall);

  graph::Builder builder;
  UnsupportedFeatures unsupported;

  // Finds the gaps that show without any shapes, so that one does not hide those that come after it.
  void survey(const GraphSource& source);
  void survey(const NodeSource& node);

  // Gives an empty result after a gap.
  template <class Work>
  std::invoke_result_t<Work> build(const std::string& place, Work&& work) {
    std::invoke_result_t<Work> result{};
    builder.set_origin(place);
    unsupported.attempt(place, [&] { result = work(); });
    return result;
  }

  graph::Value value(const std::string& name, const Scope& scope) const;
  graph::Value constant(const std::string& name, const Buffer& elements);
  void define_constants(const GraphSource& source, Scope& scope);
  // Throws a GraphBreak, and defines nothing, if the node must wait for data.
  void define(const NodeSource& node, Scope& scope);
  graph::Values outputs(const GraphSource& source, const Scope& scope);

 private:
  graph::Values subgraph(const GraphSource& source, const Scope& outer);
  graph::Values body(const NodeSource& node, const GraphSource& source, const Scope& outer,
                     const graph::Values& arguments, const Node::Capture& capture);
  graph::Values results_of(const NodeSource& source, const Scope& scope);

  const ModelSource& model_;
  CustomOps customs_;
  Node::Recall recall_;
  std::set<const NodeSource*> refused_;
};

}  // namespace tegula::onnx
