// PoCL runs a block on a CPU, by cutting the kernel at its barriers. This avoids two shapes that it handles badly.

#include <algorithm>

#include "backends/gpu/passes/kernel_passes.hpp"

namespace tegula::gpu {
namespace {

using Kind = Statement::Kind;

void suit(Statements& statements, int64_t& branches) {
  Statements suited;
  for (Statement& each : statements) {
    if (!each.holds(Kind::barrier) || each.kind == Kind::barrier) {
      suited.push_back(std::move(each));
      continue;
    }
    for (Statements* region : {&each.body, &each.otherwise}) {
      suit(*region, branches);
      // It miscompiles a branch between threads if that lies between a region's last barrier and its end.
      const auto waits = [](const Statement& inner) { return inner.holds(Kind::barrier); };
      if (std::ranges::any_of(*region, waits) && region->back().kind != Kind::barrier)
        region->push_back({Kind::barrier});
    }
    if (each.kind != Kind::branch) {
      suited.push_back(std::move(each));
      continue;
    }
    // It copies all that follows an `if` with a barrier in it, but not all that follows a loop.
    const Text turn = fmt::format("branch{}", ++branches);
    suited.push_back(
        {Kind::loop, fmt::format("for (i32 {0} = 0; {0} < ({1}); ++{0})", turn, each.text), std::move(each.body)});
    if (!each.otherwise.empty())
      suited.push_back(
          {Kind::loop, fmt::format("for (i32 {0} = {1}; {0} < 1; ++{0})", turn, each.text), std::move(each.otherwise)});
  }
  statements = std::move(suited);
}

}  // namespace

void suit_pocl(Kernel& kernel, const Dialect& dialect) {
  int64_t branches = 0;
  if (dialect.is_emulated) suit(kernel.body, branches);
}

}  // namespace tegula::gpu
