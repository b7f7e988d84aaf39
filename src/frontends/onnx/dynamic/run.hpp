#pragma once

// One run of a dynamic model, on one thread.

#include "frontends/onnx/dynamic/model.hpp"

namespace tegula::onnx {

class Run {
 public:
  Run(DynamicModel& model, const runtime::Turn* turn);

  const ModelSource& source() const { return model_.source(); }
  runtime::Outcome outcome() const { return launcher_.outcome(); }

  // Gives the graph's outputs. The frame has all that it reads.
  ValuePtrs finish(const Subgraph& block, Frame frame);
  // The same for a subgraph of a node of that frame.
  ValuePtrs call(const GraphSource& graph, const Frame& around, const ValuePtrs& arguments);
  // The type and shape of an output of such a call, which is not made. An extent that only a run could tell is 0.
  RuntimeValue foresee(const GraphSource& graph, const Frame& around, const ValuePtrs& arguments, size_t output);

  // With a symbol of its own.
  Size varying(int64_t value);
  std::vector<Word> read(const ValuePtr& tensor) const;
  Buffer buffer(const ValuePtr& tensor) const;
  Buffer dense_copy(const Buffer& buffer) const;

  // Elements `start` to `start + count` along the axis, in place. With no count, one element, and the axis is dropped.
  ValuePtr part(const ValuePtr& tensor, size_t axis, int64_t start, std::optional<Size> count = {}) const;
  // New, and not initialised.
  ValuePtr allocate(DType type, Sizes shape) const;
  ValuePtr zeros(DType type, Sizes shape) const;
  // Throws unless the two have one type and shape.
  void copy(const ValuePtr& to, const ValuePtr& from) const;

 private:
  Frame frame_of(const Subgraph& block, const Frame& around, const ValuePtrs& arguments) const;
  void execute(const CompiledSegment& segment, const Signature& signature, Frame& made, const Frame& frame);
  ValuePtr answer(const ValuePtr& asked, const Segment& segment);

  DynamicModel& model_;
  const runtime::Backend& backend_;
  int64_t symbols_ = 0;
  graph::Launcher launcher_;
};

}  // namespace tegula::onnx
