#pragma once

// What can be said of a model's graphs without any shapes: the order of the nodes, and how long each value is needed.

#include <map>
#include <set>
#include <string_view>
#include <vector>

#include "frontends/onnx/source.hpp"

namespace tegula::onnx {

struct Subgraph {
  const GraphSource* source;
  std::vector<const NodeSource*> nodes;
  // The place of each value's last reader, which for an output is past the end. Constants are left out.
  std::map<std::string_view, size_t> last_reads = {};
  std::vector<std::string_view> captured = {};  // those of them that come from around it

  bool is_live(std::string_view name, size_t place) const {
    const auto found = last_reads.find(name);
    return found != last_reads.end() && found->second >= place;
  }
};

// A value that follows from initializers alone. It is not handed from segment to segment: each that reads it imports
// it, so weights stay constants, and are packed.
struct ConstantSource {
  const Buffer* elements = nullptr;
  const NodeSource* node = nullptr;  // if it has no elements
  int depth = 0;
};

class Outline {
 public:
  explicit Outline(const ModelSource& model);

  const ModelSource& model() const { return model_; }
  const Subgraph& of(const GraphSource& graph) const { return blocks_.at(&graph); }
  // How many extents of the model's inputs are not fixed. They are a program's first symbols.
  size_t input_extents() const { return input_extents_; }
  // Null if the value is none.
  const ConstantSource* constant(std::string_view name) const;

 private:
  void add(const GraphSource& graph);
  void note_outputs(const GraphSource& graph);
  void note_if_constant(const NodeSource& node);

  const ModelSource& model_;
  size_t input_extents_ = 0;
  std::map<const GraphSource*, Subgraph> blocks_;
  std::set<std::string_view> outputs_;  // of all the graphs
  std::map<std::string_view, ConstantSource> constants_;
};

}  // namespace tegula::onnx
