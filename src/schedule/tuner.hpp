#pragma once

// Corrects the cost model's choices by measurement.

#include <span>
#include <string>
#include <vector>

#include "schedule/scheduler.hpp"

namespace tegula::graph {

struct Trial {
  std::string schedule;
  double predicted_ms;
  double measured_ms;
};

enum class TuningUse : std::uint8_t { none, recalls, measures };

// The scheduler's choices for a chain, but for those that a tuning record overrules. If it measures, each one's best
// few alternatives are timed and the winner is recorded; `trials` then gets a list for each result, empty if it follows
// from the one before.
std::vector<ScheduledKernel> tuned(std::span<const Step> chain, Scheduler& scheduler, KernelLibrary& kernels,
                                   TuningUse use, std::vector<std::vector<Trial>>& trials);

}  // namespace tegula::graph
