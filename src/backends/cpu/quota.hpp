#pragma once

#include <optional>
#include <string>

namespace tegula::cpu {

// How many processors' worth of time the process's control groups allow it, in version 1 or 2: the least over its own
// group and those above. Infinite with no limit, or none that can be read. `root` stands before /proc and each mount.
double processor_quota(const std::string& root = {});

// Rounds down: threads spin as they wait, so one more would spend the quota early and stall them all.
int threads_within(double quota, int processors);

// The count that OMP_NUM_THREADS asks for. Nothing if it is not set, or holds what OpenMP would warn of and ignore.
std::optional<int> openmp_threads();

}  // namespace tegula::cpu
