#pragma once

// The operators that the host runs between segments. They choose what runs next, and move whole tensors.

#include "onnx/dynamic/run.hpp"
#include "onnx/node.hpp"

namespace tegula::onnx {

// Adds the node's outputs to the frame.
void run_on_host(Run& run, const NodeSource& node, Frame& frame);

// All that such an operator sees. Errors need not name the node.
struct Call {
  Run& run;
  const NodeSource& node;
  const Frame& frame;

  // Null if it is left out.
  Held optional_input(size_t index) const;
  Held input(size_t index) const;
  Held tensor(size_t index) const;
  // The one element of an integer or boolean tensor.
  int64_t number(const Held& tensor, std::string_view name) const;
  size_t axis(int64_t axis, size_t rank) const;
  // The parts one after another along a new axis, which has this extent. There is one at least.
  Held stack(const Helds& parts, int64_t axis, Size count) const;

  template <class T>
  T attribute(std::string_view name, const T& otherwise) const {
    const auto found = node.attributes.find(name);
    if (found == node.attributes.end()) return otherwise;
    expect(std::holds_alternative<T>(found->second), "the attribute '{}' is of the wrong kind", name);
    return std::get<T>(found->second);
  }
};

namespace on_host {

Helds If(const Call& call);
Helds Loop(const Call& call);
Helds Scan(const Call& call);

Helds ConcatFromSequence(const Call& call);
Helds SequenceAt(const Call& call);
Helds SequenceConstruct(const Call& call);
Helds SequenceEmpty(const Call& call);
Helds SequenceErase(const Call& call);
Helds SequenceInsert(const Call& call);
Helds SequenceLength(const Call& call);
Helds SplitToSequence(const Call& call);

}  // namespace on_host
}  // namespace tegula::onnx
