#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "graph/ir/graph.hpp"

namespace tegula::onnx {

// What becomes of a tensor's elements once the host has read them. A symbol's new value compiles nothing.
enum class Reading : std::uint8_t {
  counts,   // symbols
  extents,  // symbols, but for 0 and -1, which have meanings of their own
  values,   // constants
};

// A graph break. It is thrown by an operator that cannot be built until the model has run up to it. The model then runs
// in segments, and the node is imported again with the answer: see dynamic/segment.hpp.
struct GraphBreak {
  std::string feature;   // the gap that this is where there can be no segments
  std::string key = {};  // the tensor to read. With none, the host runs the node itself
  Reading reading = Reading::values;
  std::map<std::string, graph::Value> tensors = {};  // that one, and those that the operator wants back
};

}  // namespace tegula::onnx
