// The one analysis that orders a task's threads. A task's accesses must seem to happen in program order, though other
// threads make them. So it follows the accesses that have been made since the last barrier, along every path, and puts
// a barrier before each statement that conflicts with one of those. A loop is gone through until nothing new reaches
// its start.
//
// Asynchronous work is ordered where it starts, and counts as made again where it is awaited. Rings need no barriers:
// only TMA writes them, and their mbarriers order that.

#include <algorithm>

#include "backends/gpu/passes/kernel_passes.hpp"

namespace tegula::gpu {
namespace {

using Kind = Statement::Kind;

struct Made {
  Access access;
  bool is_earlier = false;  // than this iteration of the innermost loop

  bool operator==(const Made&) const = default;
};

// Since the last barrier.
class Pending {
 public:
  // Says whether it is new.
  bool add(const Made& made) {
    if (std::ranges::count(all_, made) > 0) return false;
    all_.push_back(made);
    return true;
  }

  bool join(const Pending& other) {
    bool has_grown = false;
    for (const Made& made : other.all_) has_grown |= add(made);
    return has_grown;
  }

  // As the next iteration finds them.
  Pending later(bool is_next_task) const {
    Pending next;
    for (const Made& made : all_)
      if (!is_next_task || made.access.area.parameter == nullptr) next.add({made.access, true});
    return next;
  }

  const std::vector<Made>& all() const { return all_; }

 private:
  std::vector<Made> all_;
};

class Placer {
 public:
  explicit Placer(const ir::Module& module) : module_(module) {}

  // `at_exits` gathers what is pending wherever the innermost loop is left early.
  void place(Statements& statements, Pending& pending, Pending& at_exits) const {
    for (auto each = statements.begin(); each != statements.end(); ++each) {
      if (needs_barrier(*each, pending)) each = statements.insert(each, {Kind::barrier});
      pass(*each, pending, at_exits);
    }
  }

 private:
  bool conflicts(const Accesses& accesses, const Made& made) const {
    return std::ranges::any_of(accesses, [&](const Access& access) { return conflict(module_, access, made.access); });
  }

  // A copy's slot is none that is being filled, nor the one that this iteration reads.
  bool disturbs_copy(const Statement& copy, const Made& made) const {
    if (made.access.area == copy.accesses[0].area) return made.is_earlier && !made.access.writes;
    return conflicts(copy.accesses, made);
  }

  bool needs_barrier(const Statement& statement, const Pending& pending) const {
    if (pending.all().empty()) return false;
    switch (statement.kind) {
      case Kind::copy:
        return std::ranges::any_of(pending.all(), [&](const Made& made) { return disturbs_copy(statement, made); });
      // One barrier before a loop is better than one in each iteration.
      case Kind::loop:
      case Kind::scope:
      case Kind::access:
      case Kind::mma: {
        const Accesses accesses = statement.all_accesses();
        return std::ranges::any_of(pending.all(), [&](const Made& made) { return conflicts(accesses, made); });
      }
      default: return false;
    }
  }

  void pass(Statement& statement, Pending& pending, Pending& at_exits) const {
    switch (statement.kind) {
      case Kind::barrier:
      case Kind::meeting: pending = {}; return;
      case Kind::exit: at_exits.join(pending); return;
      case Kind::loop:
      case Kind::tasks: return pass_loop(statement, pending);
      case Kind::branch:
      case Kind::roles: {
        Pending other = pending;
        place(statement.body, pending, at_exits);
        place(statement.otherwise, other, at_exits);
        pending.join(other);
        return;
      }
      default:
        for (const Access& access : statement.all_accesses())
          pending.add({access, statement.kind == Kind::await_mmas && statement.outlasts_iteration});
    }
  }

  // It may run no iteration at all.
  void pass_loop(Statement& loop, Pending& pending) const {
    for (bool has_grown = true; has_grown;) {
      Pending at_end = pending, at_exits;
      place(loop.body, at_end, at_exits);
      at_end.join(at_exits);
      has_grown = pending.join(at_end.later(loop.kind == Kind::tasks));
    }
  }

  const ir::Module& module_;
};

}  // namespace

void place_barriers(Kernel& kernel, const Dialect& /*dialect*/) {
  if (kernel.team.threads == 1) return;
  Pending pending, at_exits;
  Placer(*kernel.module).place(kernel.body, pending, at_exits);
}

}  // namespace tegula::gpu
