// A wgmma runs on while its threads do other work. This pass waits for each as late as it can: before the first
// statement that names its sums or overwrites its operands, or else at the end of its region. So a softmax overlaps the
// next matmul if the kernel starts that matmul first. A release of a slot moves down past the wait for its readers.
//
// Groups complete in the order in which they start, so a wait is for all but the latest few.
//
// A loop that only accumulates, as a matmul's does, lets each iteration's groups run on into the next.

#include <algorithm>

#include "backends/gpu/passes/kernel_passes.hpp"

namespace tegula::gpu {
namespace {

using Kind = Statement::Kind;

// A group that has been started.
struct Running {
  Registers sums;
  Accesses reads;
  std::vector<size_t> rings = {};  // whose slots are released once it is complete
};
using Groups = std::vector<Running>;

bool names_sums(const Statement& statement, const Registers& sums) {
  return statement.holds([&](const Statement& each) { return names(each.text, sums.array); });
}

class Waits {
 public:
  explicit Waits(const Kernel& kernel) : kernel_(kernel) {}

  void place_in(Statements& region) const {
    Statements placed;
    Groups running;
    for (Statement& statement : region) add(std::move(statement), placed, running);
    await(running.size(), placed, running);
    region = std::move(placed);
  }

 private:
  bool reads_ring(const Accesses& reads, size_t ring) const {
    return std::ranges::count(reads, kernel_.rings[ring].area, &Access::area) > 0;
  }

  bool must_follow(const Statement& statement, const Running& group) const {
    // The tensor cores add to the same sums in order.
    if (statement.kind == Kind::mma)
      return statement.sums[0].array != group.sums.array && names_sums(statement, group.sums);
    if (statement.holds(Kind::mma) || statement.holds(Kind::exit) || names_sums(statement, group.sums)) return true;
    return std::ranges::any_of(statement.all_accesses(), [&](const Access& access) {
      return std::ranges::any_of(group.reads,
                                 [&](const Access& read) { return conflict(*kernel_.module, access, read); });
    });
  }

  // For the oldest `count` groups.
  static void await(size_t count, Statements& placed, Groups& running) {
    if (count == 0) return;
    Statement wait{.kind = Kind::await_mmas, .number = int64_t(running.size() - count)};
    std::vector<size_t> rings;
    for (const Running& group : std::span(running).first(count)) {
      wait.sums.push_back(group.sums);
      wait.accesses.insert(wait.accesses.end(), group.reads.begin(), group.reads.end());
      rings.insert(rings.end(), group.rings.begin(), group.rings.end());
    }
    running.erase(running.begin(), running.begin() + std::ptrdiff_t(count));
    placed.push_back(std::move(wait));
    for (const size_t ring : rings) placed.push_back({.kind = Kind::release, .ring = ring});
  }

  void add(Statement statement, Statements& placed, Groups& running) const {
    if (statement.kind == Kind::release) {
      const auto reader = std::ranges::find_if(running.rbegin(), running.rend(), [&](const Running& group) {
        return reads_ring(group.reads, statement.ring);
      });
      if (reader != running.rend()) return reader->rings.push_back(statement.ring);
    }
    size_t needed = running.size();
    while (needed > 0 && !must_follow(statement, running[needed - 1])) --needed;
    await(needed, placed, running);

    if (statement.kind == Kind::mma) {
      running.push_back({statement.sums[0], statement.accesses});
    } else if (only_accumulates(statement)) {
      running = overlap_iterations(statement.body);
    } else if (statement.holds(Kind::mma)) {
      place_in(statement.body);
      place_in(statement.otherwise);
    }
    placed.push_back(std::move(statement));
  }

  static bool only_accumulates(const Statement& loop) {
    if (loop.kind != Kind::loop || !loop.holds(Kind::mma) || loop.holds(Kind::exit)) return false;
    const auto last = std::ranges::find(loop.body.rbegin(), loop.body.rend(), Kind::mma, &Statement::kind);
    // A copy overwrites a slot of the iteration before, and so must come after the wait.
    const auto copies = [](const Statement& each) { return each.holds(Kind::copy); };
    if (std::any_of(last, loop.body.rend(), copies)) return false;
    return std::ranges::all_of(loop.body, [&](const Statement& each) {
      if (each.kind != Kind::mma) return !each.holds(Kind::mma);
      const auto uses_sums = [&](const Statement& other) {
        return other.kind != Kind::mma && names_sums(other, each.sums[0]);
      };
      return each.outlasts_iteration && std::ranges::none_of(loop.body, uses_sums);
    });
  }

  // Each iteration starts its groups, and then waits for those of the one before. Gives what runs after the loop.
  Groups overlap_iterations(Statements& body) const {
    Groups running;
    Statement wait{.kind = Kind::await_mmas, .outlasts_iteration = true};
    for (const Statement& each : body) {
      if (each.kind != Kind::mma) continue;
      running.push_back({each.sums[0], each.accesses});
      wait.accesses.insert(wait.accesses.end(), each.accesses.begin(), each.accesses.end());
    }
    wait.number = std::ssize(running);

    Statements added = {wait};
    const auto is_deferred = [&](const Statement& each) {
      return each.kind == Kind::release && reads_ring(wait.accesses, each.ring);
    };
    for (const Statement& each : body) {
      if (!is_deferred(each)) continue;
      added.push_back({.kind = Kind::release, .ring = each.ring, .number = 1});
      running.back().rings.push_back(each.ring);
    }
    std::erase_if(body, is_deferred);
    body.insert(std::ranges::find(body.rbegin(), body.rend(), Kind::mma, &Statement::kind).base(), added.begin(),
                added.end());
    return running;
  }

  const Kernel& kernel_;
};

}  // namespace

void await_mmas(Kernel& kernel, const Dialect& dialect) {
  if (dialect.has_warpgroups()) Waits(kernel).place_in(kernel.body);
}

}  // namespace tegula::gpu
