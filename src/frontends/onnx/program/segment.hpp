#pragma once

// A stretch of a graph's nodes, as an ordinary graph. It starts from what the host holds, and ends before the first
// node that causes a graph break.

#include "frontends/onnx/graph_break.hpp"
#include "frontends/onnx/program/outline.hpp"
#include "frontends/onnx/program/types.hpp"

namespace tegula::onnx {

// Its formulas are of the program's symbols.
struct ImportedSegment {
  // A value for the next frame. With `output`, it still needs that output's register.
  struct Result {
    std::string name;
    Held held;
    std::optional<size_t> output = {};
  };

  host::Segment segment;  // without the registers of its outputs
  std::vector<Result> results = {};
  size_t end = 0;  // the place of the node that breaks the graph, or the number of nodes

  // Why it ends there.
  enum class Reason : std::uint8_t {
    finished,  // it has reached the place that it was to end at
    question,
    rank,      // the node reads `unranked`, a tensor of several ranks
    host,      // the host runs the node
    formulas,  // they have grown too long for the node, and in the next segment each is a symbol
  };
  Reason reason = Reason::finished;
  std::optional<Question> question = {};
  std::string unranked = {};

  TensorType::Extents known = {};  // those of the asked tensor's first elements that need no reading
};

// It ends before the node at `until`, at the latest. With none, it may go on to the graph's outputs.
ImportedSegment import_segment(const Outline& outline, const Subgraph& graph, size_t start, std::optional<size_t> until,
                               const Frame& frame);

}  // namespace tegula::onnx
