#pragma once

// The operators that become instructions for the host. They choose what runs next, and move whole tensors.

#include "frontends/onnx/node.hpp"
#include "frontends/onnx/program/block.hpp"

namespace tegula::onnx {

// The types may have open extents. With none, the node always ends in an error.
using HostResults = std::optional<Helds>;

HostResults import_on_host(BlockImporter& block, const NodeSource& node);
// Whether the host can run the node without knowing the ranks of the tensors that it reads.
bool takes_any_rank(const NodeSource& node);

// All that such an operator sees. Errors need not name the node.
struct HostNode {
  BlockImporter& block;
  const NodeSource& source;

  bool has_input(size_t index) const { return index < source.inputs.size() && !source.inputs[index].empty(); }
  const Held& input(size_t index) const;
  const Held& tensor(size_t index) const;
  // The register of a tensor that may be left out.
  std::optional<host::Register> stored(size_t index) const;

  template <class T>
  T attribute(std::string_view name, const T& otherwise) const {
    const auto found = source.attributes.find(name);
    if (found == source.attributes.end()) return otherwise;
    expect(std::holds_alternative<T>(found->second), "the attribute '{}' is of the wrong kind", name);
    return std::get<T>(found->second);
  }
};

namespace on_host {

HostResults If(const HostNode& node);
HostResults Loop(const HostNode& node);
HostResults Scan(const HostNode& node);

HostResults ConcatFromSequence(const HostNode& node);
HostResults SequenceAt(const HostNode& node);
HostResults SequenceConstruct(const HostNode& node);
HostResults SequenceErase(const HostNode& node);
HostResults SequenceInsert(const HostNode& node);
HostResults SequenceLength(const HostNode& node);
HostResults SplitToSequence(const HostNode& node);

}  // namespace on_host
}  // namespace tegula::onnx
