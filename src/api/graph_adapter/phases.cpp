#include "api/graph_adapter/phases.hpp"

#include <algorithm>
#include <limits>

namespace tegula::api {
namespace {

// The sorts alternate. Taking every op as early as it can go never holds another back, so no order that starts with
// this sort has fewer phases.
std::vector<size_t> earliest(const std::vector<PhasedOp>& ops, bool starts_supported) {
  std::vector<size_t> phases;
  for (const PhasedOp& op : ops) {
    size_t phase = 0;
    for (const size_t read : op.reads) phase = std::max(phase, phases[read]);
    const bool is_supported_phase = (phase % 2 == 0) == starts_supported;
    phases.push_back(is_supported_phase == op.is_supported ? phase : phase + 1);
  }
  return phases;
}

// A constant that is made in its reader's partition is folded and packed there.
void delay_constants(const std::vector<PhasedOp>& ops, std::vector<size_t>& phases) {
  constexpr size_t unread = std::numeric_limits<size_t>::max();
  std::vector<size_t> first_read(ops.size(), unread);
  for (size_t index = ops.size(); index-- > 0;) {
    if (ops[index].is_constant && first_read[index] != unread)
      phases[index] += (first_read[index] - phases[index]) / 2 * 2;
    for (const size_t read : ops[index].reads) first_read[read] = std::min(first_read[read], phases[index]);
  }
}

}  // namespace

std::vector<size_t> assign_phases(const std::vector<PhasedOp>& ops) {
  if (ops.empty()) return {};
  // Of two orders of one length, the one that starts with unsupported ops has no more supported phases.
  std::vector<size_t> phases = earliest(ops, false);
  if (std::vector<size_t> other = earliest(ops, true); std::ranges::max(other) < std::ranges::max(phases))
    phases = std::move(other);
  delay_constants(ops, phases);
  return phases;
}

}  // namespace tegula::api
