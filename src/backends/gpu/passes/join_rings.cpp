// Rings whose slots are taken together, as those of a matmul's two operands are, can share their mbarriers. That halves
// the waits and the signals between one iteration's MMAs and the next's, during which the tensor cores may run dry.

#include <algorithm>

#include "backends/gpu/passes/kernel_passes.hpp"

namespace tegula::gpu {
namespace {

using Kind = Statement::Kind;

bool releases(const Statement& statement, size_t ring) {
  return statement.kind == Kind::release && statement.ring == ring;
}

// Whether each region releases both rings equally often, and keeps as many of their slots.
bool are_released_alike(const Statements& statements, size_t leader, size_t follower) {
  const auto kept_of = [&](size_t ring) {
    Shape kept;
    for (const Statement& each : statements)
      if (releases(each, ring)) kept.push_back(each.number);
    return kept;
  };
  return kept_of(leader) == kept_of(follower) && std::ranges::all_of(statements, [&](const Statement& each) {
           return are_released_alike(each.body, leader, follower) &&
                  are_released_alike(each.otherwise, leader, follower);
         });
}

// Of each two releases only the later stays, as the leader's.
void release_together(Statements& statements, size_t leader, size_t follower) {
  Statements kept;
  int64_t surplus = 0;  // of the leader's releases so far, over the follower's
  for (Statement& each : statements) {
    release_together(each.body, leader, follower);
    release_together(each.otherwise, leader, follower);
    if (releases(each, leader) || releases(each, follower)) {
      const int64_t change = each.ring == leader ? 1 : -1;
      const bool is_later = surplus * change < 0;
      surplus += change;
      if (!is_later) continue;
      each.ring = leader;
    }
    kept.push_back(std::move(each));
  }
  statements = std::move(kept);
}

// The pairs of rings of which the second is acquired straight after the first.
void find_neighbours(const Statements& statements, std::vector<std::pair<size_t, size_t>>& found) {
  const Statement* before = nullptr;
  for (const Statement& each : statements) {
    find_neighbours(each.body, found);
    find_neighbours(each.otherwise, found);
    if (each.kind == Kind::acquire && before != nullptr) found.emplace_back(before->ring, each.ring);
    if (each.kind == Kind::acquire) before = &each;
    else if (each.kind != Kind::code) before = nullptr;
  }
}

}  // namespace

void join_rings(Kernel& kernel, const Dialect& /*dialect*/) {
  std::vector<std::pair<size_t, size_t>> neighbours;
  find_neighbours(kernel.body, neighbours);
  for (const auto& [before, follower] : neighbours) {
    const size_t leader = kernel.rings[before].leader;
    if (kernel.rings[leader].slots != kernel.rings[follower].slots ||
        !are_released_alike(kernel.body, leader, follower))
      continue;
    release_together(kernel.body, leader, follower);
    kernel.rings[follower].leader = leader;
  }
}

}  // namespace tegula::gpu
