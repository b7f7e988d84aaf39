#include "backends/cpu/quota.hpp"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <limits>

#include "base/settings.hpp"
#include "runtime/memory/control_groups.hpp"

namespace tegula::cpu {
namespace {

constexpr double unlimited = std::numeric_limits<double>::infinity();

// No limit is "max" in version 2, and -1 in version 1.
double quota_of(const runtime::ControlGroup& group) {
  double time = 0, period = 0;
  if (group.is_version_2) {
    std::ifstream(group.folder / "cpu.max") >> time >> period;
  } else {
    std::ifstream(group.folder / "cpu.cfs_quota_us") >> time;
    std::ifstream(group.folder / "cpu.cfs_period_us") >> period;
  }
  return time > 0 && period > 0 ? time / period : unlimited;
}

}  // namespace

double processor_quota(const std::string& root) {
  double quota = unlimited;
  for (const runtime::ControlGroup& group : runtime::control_groups("cpu", root))
    quota = std::min(quota, quota_of(group));
  return quota;
}

int threads_within(double quota, int processors) { return static_cast<int>(std::clamp<double>(quota, 1, processors)); }

// The variable is a list, with a count for each level of nested parallel regions. Ours are the outermost.
std::optional<int> openmp_threads() {
  const std::string list = environment_text("OMP_NUM_THREADS"), first = trimmed(list.substr(0, list.find(',')));
  int count = 0;
  const auto [stop, error] = std::from_chars(first.data(), first.data() + first.size(), count);
  if (error != std::errc() || *stop != '\0' || count < 1) return std::nullopt;
  return std::min(count, most_threads);
}

}  // namespace tegula::cpu
