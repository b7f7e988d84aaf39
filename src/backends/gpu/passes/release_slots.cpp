// Gives each slot of a ring back to the producer after the last statement that reads it.

#include <algorithm>

#include "backends/gpu/passes/kernel_passes.hpp"

namespace tegula::gpu {
namespace {

using Kind = Statement::Kind;

void release_in(Statements& statements, const std::vector<Ring>& rings) {
  for (size_t index = 0; index < statements.size(); ++index) {
    release_in(statements[index].body, rings);
    release_in(statements[index].otherwise, rings);
    if (statements[index].kind != Kind::acquire) continue;

    const size_t ring = statements[index].ring;
    const auto reads_ring = [&](const Statement& each) {
      return std::ranges::count(each.accesses, rings[ring].area, &Access::area) > 0;
    };
    auto last = statements.end() - 1;
    while (last != statements.begin() + std::ptrdiff_t(index) && !last->holds(reads_ring)) --last;
    statements.insert(last + 1, {.kind = Kind::release, .ring = ring});
  }
}

}  // namespace

void release_slots(Kernel& kernel, const Dialect& /*dialect*/) { release_in(kernel.body, kernel.rings); }

}  // namespace tegula::gpu
