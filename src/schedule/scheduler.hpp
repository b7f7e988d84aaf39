#pragma once

// Decides which steps of a chain merge, and how each kernel is scheduled, by the least predicted time for all of them.
// It serves every device, but on a scratchpad no steps merge.

#include <random>
#include <span>
#include <vector>

#include "plan/kernel_library.hpp"
#include "schedule/candidates.hpp"
#include "schedule/merge.hpp"

namespace tegula::graph {

// All the steps that it is given are evaluated.
class Scheduler {
 public:
  // `weight_bytes` are the whole model's: unless they fit in a cache, each run finds them cold.
  Scheduler(KernelLibrary& kernels, const Device& device, double weight_bytes, bool merges, Merge merge_part = merge);

  double weight_bytes() const { return weight_bytes_; }
  // The stages of the choices are the chain's steps, in order.
  std::vector<ScheduledKernel> choose(std::span<const Step> chain);
  // The ways to run the steps as one kernel, the best first. `is_at_hand` says that the kernel before split the rows.
  std::vector<ScheduledKernel> as_one(std::span<const Step> steps, bool is_at_hand = true) const;

 private:
  std::vector<ScheduledKernel> choose_greedily(std::span<const Step> chain);
  std::vector<ScheduledKernel> alone(const Step& step, bool is_at_hand, size_t most) const;
  std::vector<ScheduledKernel> on_accelerator(const Step& step, size_t most) const;
  std::vector<ScheduledKernel> nested(const Merged& merged, bool is_at_hand, size_t most) const;
  std::vector<kernels::Division<int64_t>> divisions(const Merged& merged) const;
  // With no stages.
  ScheduledKernel in_bands(const Merged& merged, kernels::Division<int64_t> division, bool is_at_hand) const;
  ScheduledKernel side_by_side(const Merged& merged) const;
  double first_touch(const Step& step, size_t argument, double activation_bytes, bool is_at_hand) const;
  // Tests set TEGULA_SCHEDULE_SEED, so that poor choices get made too.
  double noise();

  KernelLibrary& kernels_;
  const Target& target_;
  int threads_;
  double weight_bytes_;
  bool merges_;
  Merge merge_part_;
  std::optional<std::minstd_rand> random_;
};

}  // namespace tegula::graph
