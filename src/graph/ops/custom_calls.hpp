#pragma once

// Puts users' operators into a graph.

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/ir/builder.hpp"
#include "tegula/custom.hpp"

namespace tegula::graph::ops {

// Throws an argument error unless each is complete, and of a kind of its own.
void check_custom_ops(const std::vector<CustomOp>& ops);

// Serves one builder. It knows an operator by its address, so each must stay where it is meanwhile.
class CustomCalls {
 public:
  // `attributes` has all of the operator's. Its shape rule sees the inputs under these names.
  Values build(Builder& builder, const CustomOp& op, const tegula::Attributes& attributes, Values inputs,
               const std::vector<std::string>& names = {});

 private:
  // Nodes that agree in all of this share their code.
  struct Variant {
    const CustomOp* op;
    tegula::Attributes attributes;
    DType result;
    std::shared_ptr<const Custom> code;
  };
  std::shared_ptr<const Custom> code_for(const CustomOp& op, const tegula::Attributes& attributes, DType result);

  std::vector<Variant> variants_;
  std::map<const CustomOp*, Values> constants_;
};

}  // namespace tegula::graph::ops
