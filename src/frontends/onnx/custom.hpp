#pragma once

// Imports the nodes of custom operators.

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "frontends/onnx/node.hpp"

namespace tegula::onnx {

// Throws an argument error unless each is complete, and of a kind of its own.
void check_custom_ops(const std::vector<CustomOp>& ops);

// Serves one graph builder.
class CustomOps {
 public:
  explicit CustomOps(const std::vector<CustomOp>& ops) : ops_(ops) {}

  const CustomOp* find(const std::string& kind) const;
  graph::Values build(const NodeSource& source, Node& node);

 private:
  // Nodes that agree in all of this share their code.
  struct Variant {
    const CustomOp* op;
    Attributes attributes;
    DType result;
    std::shared_ptr<const graph::Custom> code;
  };
  std::shared_ptr<const graph::Custom> code_for(const CustomOp& op, const Attributes& attributes, DType result);

  const std::vector<CustomOp>& ops_;
  std::vector<Variant> variants_;
  std::map<const CustomOp*, graph::Values> constants_;
};

}  // namespace tegula::onnx
