#pragma once

// A model that has no single plan, since the shapes of some of its values depend on data. Its front end cuts it into
// segments where such a shape is read, and each segment has a plan of its own.

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "exec/executor.hpp"

namespace tegula::graph {

// Safe from many threads.
class SegmentedModel {
 public:
  using Compile = std::function<std::unique_ptr<Executor>(Graph, ConstantPool&)>;

  SegmentedModel() = default;
  SegmentedModel(const SegmentedModel&) = delete;
  SegmentedModel& operator=(const SegmentedModel&) = delete;
  virtual ~SegmentedModel() = default;

  // Only a run tells what the model makes, so these are what its source says.
  virtual std::vector<TensorInfo> declared_outputs() const = 0;
  // As Executor::run, but it always makes the outputs.
  virtual runtime::Outcome run(std::span<const Buffer> inputs, std::vector<Buffer>& outputs,
                               const runtime::Turn* turn) = 0;
  // Compiles the first segment for these ranges of the inputs' symbols. The others depend on data.
  virtual void prepare(const Ranges& ranges) = 0;
  // The first segment's kernels, and then an entry for the node that ends it. Symbols that are guesses may change
  // to suit that segment.
  virtual std::vector<Explained> explain(const Shape& symbols, const std::vector<bool>& is_guess) = 0;
};

}  // namespace tegula::graph
