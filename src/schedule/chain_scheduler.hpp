#pragma once

// Schedules a chain for a whole box of extents at once, on any device. A single shape is a box of one point.

#include <vector>

#include "graph/passes/options.hpp"
#include "plan/kernel_library.hpp"
#include "schedule/tuner.hpp"

namespace tegula::graph {

struct ScheduledChain {
  std::vector<size_t> steps;               // those that run anywhere in the box
  std::vector<ScheduledKernel> kernels;    // their stages are those steps in turn, narrowed to the box
  std::vector<std::vector<Trial>> trials;  // as `tuned` gives them
};

// Safe from many threads, each with its own box.
class ChainScheduler {
 public:
  // The schedules suit so many threads as the device has.
  ChainScheduler(const Plan& plan, KernelLibrary& kernels, Device device, bool merges, TuningUse tuning);

  // The schedules are the best for the box's sample. For the box of everything no steps merge, since a loop nest needs
  // bounds for its scratches.
  ScheduledChain schedule(const Chain& chain, const Box& box) const;
  // The same, as calls that are not yet specialised.
  std::vector<Call> calls(const Chain& chain, const Box& box) const;

 private:
  KernelLibrary& kernels_;
  Device device_;
  bool merges_;
  TuningUse tuning_;
  double weight_bytes_;
};

}  // namespace tegula::graph
