#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "frontends/model_file.hpp"
#include "frontends/onnx/source.hpp"
#include "graph/ir/graph.hpp"

namespace tegula::onnx {

using frontends::FileOptions;
using frontends::ImportedModel;

// As their namesakes in frontends/model_file.hpp.
ImportedModel import_file(const std::string& path, const FileOptions& options = {});
ImportedModel import_bytes(std::span<const std::byte> bytes, const FileOptions& options = {});
// What depends on data is unsupported here, and in `examine`.
graph::Graph import_source(const ModelSource& model);

// Whether its first output is rounded to the steps of a scale.
bool quantises(const NodeSource& node);

struct Verdict {
  const NodeSource* node;
  std::string unsupported;         // what it needs and Tegula lacks
  std::string unknown_input = {};  // one that has no value

  bool is_supported() const { return unsupported.empty() && unknown_input.empty(); }
};

// It points into the model.
struct Examination {
  std::vector<Verdict> verdicts;                    // each after those of the nodes that it reads
  std::map<std::string_view, graph::Value> values;  // null for one that is neither built nor declared
  graph::Graph graph;                               // which owns them
};

// Imports node by node, to learn which are supported. What an unsupported one makes is an input, if it is declared.
Examination examine(const ModelSource& model, const std::map<std::string, TensorInfo>& declared);

}  // namespace tegula::onnx
