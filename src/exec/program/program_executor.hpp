#pragma once

// Runs a model whose shapes depend on data: see graph/ir/program.hpp. Safe from many threads.

#include "exec/program/segment_plans.hpp"

namespace tegula::graph::host {

class ProgramExecutor {
 public:
  ProgramExecutor(Program program, Device device, const PlanGraph& plan);

  // As Executor::run, but it always makes the outputs.
  runtime::Outcome run(std::span<const Buffer> inputs, std::vector<Buffer>& outputs, const runtime::Turn* turn);
  // Compiles each segment for these ranges of the model's symbols, and for a guess at what depends on data.
  void prepare(const Ranges& ranges);
  // The first segment's kernels, and then an entry for the node that ends it. Symbols that are guesses may change
  // to suit that segment.
  std::vector<Explained> explain(const Shape& symbols, const std::vector<bool>& is_guess);

 private:
  // The model's own symbol, if the formula is just an extent of an input.
  std::optional<size_t> input_symbol(const Dim& formula) const;

  std::vector<size_t> input_symbols_;
  Device device_;
  Block body_;
  ConstantPool pool_;
  SegmentPlans plans_;
};

}  // namespace tegula::graph::host
