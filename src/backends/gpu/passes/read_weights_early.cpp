// A kernel starts while those before it still run, and then waits for them. If its tasks begin by reading settled
// memory, as weights are, the wait can come after those reads. A chain of small matmuls, as in decoding, then keeps the
// memory busy from one kernel to the next.
//
// The first kernel of a list must wait at once, since it does not know what earlier work writes.

#include <algorithm>

#include "backends/gpu/passes/kernel_passes.hpp"
#include "backends/gpu/program.hpp"

namespace tegula::gpu {
namespace {

using Kind = Statement::Kind;

// The place after the last of the task's leading reads of settled memory.
Statements::iterator after_early_reads(const ir::Module& module, Statements& task) {
  const auto is_early = [&](const Access& access) {
    return access.area.parameter != nullptr && parameter_of(module, access.area.parameter)->is_settled;
  };
  auto after = task.begin();
  for (auto each = task.begin(); each != task.end(); ++each) {
    const Accesses accesses = each->all_accesses();
    const bool is_own = each->kind == Kind::code || each->kind == Kind::scope || each->kind == Kind::access;
    if (!is_own || !std::ranges::all_of(accesses, is_early)) break;
    if (!accesses.empty()) after = each + 1;
  }
  return after;
}

}  // namespace

void read_weights_early(Kernel& kernel, const Dialect& dialect) {
  const auto wait = std::ranges::find(kernel.body, Kind::await_kernels, &Statement::kind);
  const auto tasks = std::ranges::find(kernel.body, Kind::tasks, &Statement::kind);
  if (!dialect.starts_early() || dialect.is_timed || kernel.has_workspace || tasks == kernel.body.end()) return;
  const auto place = after_early_reads(*kernel.module, tasks->body);
  if (place == tasks->body.begin()) return;
  // An independent kernel waits for nothing.
  const Word at_once = Order::first | Order::independent;
  tasks->body.insert(place, {Kind::scope, fmt::format("if (!(order & {}))", at_once), {*wait}});
  *wait = {Kind::scope, fmt::format("if (order & {})", at_once), {*wait}};
}

}  // namespace tegula::gpu
