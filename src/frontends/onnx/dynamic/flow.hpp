#pragma once

// The operators that the host runs between segments. They choose what runs next, and move whole tensors.

#include "frontends/onnx/dynamic/run.hpp"
#include "frontends/onnx/node.hpp"

namespace tegula::onnx {

// Adds the node's outputs to the frame.
void run_on_host(Run& run, const NodeSource& node, Frame& frame);

// All that such an operator sees. Errors need not name the node.
struct Call {
  Run& run;
  const NodeSource& node;
  const Frame& frame;

  // Null if it is left out.
  ValuePtr optional_input(size_t index) const;
  ValuePtr input(size_t index) const;
  ValuePtr tensor(size_t index) const;
  // The one element of an integer or boolean tensor.
  int64_t number(const ValuePtr& tensor, std::string_view name) const;
  size_t axis(int64_t axis, size_t rank) const;
  // The parts one after another along a new axis, which has this extent. There is one at least.
  ValuePtr stack(const ValuePtrs& parts, int64_t axis, Size count) const;

  template <class T>
  T attribute(std::string_view name, const T& otherwise) const {
    const auto found = node.attributes.find(name);
    if (found == node.attributes.end()) return otherwise;
    expect(std::holds_alternative<T>(found->second), "the attribute '{}' is of the wrong kind", name);
    return std::get<T>(found->second);
  }
};

namespace on_host {

ValuePtrs If(const Call& call);
ValuePtrs Loop(const Call& call);
ValuePtrs Scan(const Call& call);

ValuePtrs ConcatFromSequence(const Call& call);
ValuePtrs SequenceAt(const Call& call);
ValuePtrs SequenceConstruct(const Call& call);
ValuePtrs SequenceEmpty(const Call& call);
ValuePtrs SequenceErase(const Call& call);
ValuePtrs SequenceInsert(const Call& call);
ValuePtrs SequenceLength(const Call& call);
ValuePtrs SplitToSequence(const Call& call);

}  // namespace on_host
}  // namespace tegula::onnx
