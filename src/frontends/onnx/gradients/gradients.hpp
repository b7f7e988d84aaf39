#pragma once

// The backward operators. Each differentiates the core ops of its forward operator, so none has a formula of its own.

#include <functional>
#include <optional>
#include <string>

#include "frontends/onnx/node.hpp"

namespace tegula::onnx {

// "Conv" for "tegula.ConvBackward"; nothing for a kind that is not spelled so.
std::optional<std::string> forward_kind(std::string_view kind);

// `inputs` are a backward node's: the gradient of the forward operator's first result, then that operator's inputs.
// `forward` builds that result from inputs. Gives a gradient for each output that the node names, and else a null.
graph::Values backward(graph::Builder& builder, const NodeSource& node, graph::Values inputs,
                       const std::function<graph::Value(graph::Values)>& forward);

// One core op, with its real operands and result, and the gradient of that result.
struct Link {
  const graph::Node& node;
  std::vector<Tensor> operands;
  std::vector<bool> vary;  // whether each operand depends on what is differentiated
  Tensor result;
  Tensor gradient;
};

// What the link adds to an operand's gradient, if anything. Each is defined by the file of its name.
std::optional<Tensor> through_arithmetic(const Link& link, size_t operand);
Tensor through_reduction(const Link& link);
Tensor through_convolution(const Link& link, size_t operand);
Tensor through_pool(const Link& link);

}  // namespace tegula::onnx
