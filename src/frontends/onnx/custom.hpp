#pragma once

// Imports the nodes of custom operators.

#include <string>
#include <vector>

#include "frontends/onnx/node.hpp"
#include "graph/ops/custom_calls.hpp"

namespace tegula::onnx {

// Serves one graph builder.
class CustomOps {
 public:
  explicit CustomOps(const std::vector<CustomOp>& ops) : ops_(ops) {}

  const CustomOp* find(const std::string& kind) const;
  graph::Values build(const NodeSource& source, Node& node);

 private:
  const std::vector<CustomOp>& ops_;
  graph::ops::CustomCalls calls_;
};

}  // namespace tegula::onnx
