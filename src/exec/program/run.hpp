#pragma once

// One run of a program, on one thread.

#include "exec/program/segment_plans.hpp"
#include "exec/program/values.hpp"

namespace tegula::graph::host {

class Run {
 public:
  Run(SegmentPlans& plans, const Device& device, const runtime::Turn* turn);

  // The arguments go in the block's first registers.
  ValuePtrs call(const Block& block, ValuePtrs arguments);
  const TensorMover& tensors() const { return tensors_; }
  runtime::Outcome outcome() const { return launcher_.outcome(); }

 private:
  void execute(const Segment& segment);
  void execute(const Loop& loop);
  void execute(const Fill& fill);
  void execute(const Read& read);
  void execute(const Measure& measure);
  void execute(const Release& release);
  void execute(const SequenceOp& op);
  static void execute(const Refuse& refuse);

  const Block& chosen_arm(const Switch& choice) const;
  std::optional<int64_t> sliced_length(const Loop& loop) const;
  ValuePtr stack(const Loop::Stacked& stacked, ValuePtrs parts, int64_t extent) const;
  ValuePtrs values_in(const Registers& registers) const;
  void store(Register place, ValuePtr value);
  void store(const Registers& places, ValuePtrs values);
  void set(size_t symbol, int64_t value);

  SegmentPlans& plans_;
  TensorMover tensors_;
  Launcher launcher_;
  ValuePtrs registers_;
  Shape symbols_;
};

}  // namespace tegula::graph::host
