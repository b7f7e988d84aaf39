#pragma once

// A stretch of a graph's nodes, as an ordinary graph. It starts from what the host holds, and ends before the first
// node that asks a graph break.

#include "frontends/onnx/dynamic/outline.hpp"
#include "frontends/onnx/dynamic/runtime_value.hpp"
#include "frontends/onnx/graph_break.hpp"
#include "graph/ir/graph.hpp"

namespace tegula::onnx {

// Frames with the same key can run the same segment.
struct Signature {
  explicit Signature(const Frame& frame);

  // The place of its symbol among `symbols`.
  size_t place_of(const Size& size) const;

  std::string key;
  Sizes symbols;  // each once, with its magnitude
};

struct Segment {
  // A value for the next frame. It is one of the graph's outputs or inputs, or else has its elements.
  struct Result {
    std::string name;
    DType dtype = f32;
    graph::Dims shape;
    std::optional<size_t> output = {}, input = {};
    graph::Dims elements = {};
  };

  size_t end = 0;               // the place of the node that asks, or the number of nodes
  std::vector<size_t> symbols;  // for each of the graph's, its place in the signature
  std::vector<Result> results;
  std::string asked;  // the value to read; empty if the host runs that node
  Reading reading = Reading::values;
  std::vector<bool> is_constant;  // of its first elements
  bool pins = false;              // instead, that node needs operands with no symbols
};

// The graph's inputs have the names of the frame's values.
std::pair<Segment, graph::Graph> import_segment(const ModelSource& model, const Outline& outline, const Subgraph& block,
                                                size_t start, const Frame& frame);

}  // namespace tegula::onnx
