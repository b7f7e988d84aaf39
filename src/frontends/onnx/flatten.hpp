#pragma once

#include <functional>

#include "frontends/onnx/source.hpp"

namespace tegula::onnx {

// Of subgraphs and calls together.
inline constexpr int nesting_limit = 64;

// Throws if a model may not have so many.
void check_node_count(int64_t nodes);

struct Function {
  std::vector<std::string> inputs;
  std::optional<int64_t> opset;
  GraphSource body = {};  // only nodes and outputs
  std::map<std::string, Attribute, std::less<>> defaults = {};
};

// Gives null for a node that calls none.
using FindFunction = std::function<const Function*(const NodeSource& call)>;

// Inlines every function, and renames values so that no two share a name. Those of the graph itself keep theirs. Throws
// if a name is defined twice or never, if a function calls itself, or if the result would pass a limit.
GraphSource flatten(const GraphSource& graph, const FindFunction& find_function);

}  // namespace tegula::onnx
