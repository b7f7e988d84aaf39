#pragma once

// The backward operators. Each differentiates its forward operator, so none has a formula of its own.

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

}  // namespace tegula::onnx
