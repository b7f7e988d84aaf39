#pragma once

// What the host does, for every back end, with a failed `check` and a `print`.

#include <span>
#include <vector>

#include "runtime/backend.hpp"

namespace tegula::runtime {

// The `require`, `check` or `print` op with this site number.
const ir::Op& site_op(const ir::Module& module, int64_t site);

[[noreturn]] void fail_check(const Launch& launch, int64_t site, int64_t task);

// A gang's task, and the barrier that it waits at: its number in the kernel's order, or -1 if the task has ended.
struct Waiting {
  int64_t task, barrier;
};
[[noreturn]] void fail_deadlock(const Launch& launch, Waiting waiting, Waiting missing);

// Writes one whole line to standard output, writes a file, or throws: see ir::Purpose. `values` has each operand's
// elements, in row-major order.
void print_site(const Launch& launch, int64_t site, int64_t task, std::span<const std::vector<Word>> values);

}  // namespace tegula::runtime
