#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/program.hpp"

namespace tegula::onnx {

using graph::host::Reading;

// What an operator needs to know of a tensor's elements.
struct Question {
  std::string key;                    // under which the operator will find the answer
  Reading reading = Reading::counts;  // how they become symbols
  std::string name = {};              // of the operand, for messages
  std::string value = {};             // the model's, if it is one. The answer is kept for as long as that is
  std::vector<int64_t> cases = {};    // if the one element is wanted as a constant: all that it can be
};

// Thrown by an operator that needs what only a run can tell. The segment then ends, and the node is imported again at
// the start of the next one, where the answer is a symbol or a constant: see program/block.hpp.
struct GraphBreak {
  std::string feature;                               // the gap that this is where there can be no segments
  std::optional<Question> question = {};             // with none, the host runs the node itself
  std::map<std::string, graph::Value> tensors = {};  // the one to read, and those that the operator wants back
};

}  // namespace tegula::onnx
