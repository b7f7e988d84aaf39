#include "passes/vectorise/vectorise.hpp"

#include <algorithm>

#include "passes/passes.hpp"

namespace tegula::passes {
namespace {

constexpr int64_t accumulators = 4;
// A shorter copy spends most of its time starting.
constexpr int64_t least_copied = 256;
constexpr int64_t trips_of_a_block = 1024;

}  // namespace

VectorUnit::VectorUnit(const Target& target)
    : lanes(target.lanes),
      width(accumulators * lanes),
      most_items(ir::max_group_items),
      group_cores(1),
      alignment(target.alignment),
      reads_exactly(target.kind == DeviceKind::sim) {
  if (target.kind == DeviceKind::gpu) width = trips_of_a_block;
  if (target.kind != DeviceKind::sim) return;
  width = std::max(width, least_copied);
  if (target.capacity(Space::cluster) > 0) group_cores = target.cores_per_cluster;
}

ir::Remarks vectorise(ir::Module& module, const VectorUnit& unit) {
  const ir::Remarks dropped = ir::refuse_all(module, "it does nothing, or runs at most once");
  ir::Remarks remarks = vectorise_loops(module, unit);
  inspect_after("vectorise-loops", module);
  std::ranges::move(lower_items(module, unit), std::back_inserter(remarks));
  inspect_after("lower-items", module);
  const auto line_of = [](const ir::Remark& remark) { return std::pair(remark.location.file, remark.location.line); };
  for (const ir::Remark& remark : dropped)
    if (std::ranges::count(remarks, line_of(remark), line_of) == 0) remarks.push_back(remark);
  return remarks;
}

}  // namespace tegula::passes
