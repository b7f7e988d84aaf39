// Ping-pong. Two warpgroups that start together would use the tensor cores at the same time, and then leave them idle
// at the same time. Made to take turns, one does its other work while the other's MMAs run.
//
// If each has tasks of its own, a turn is all of a task's loads from the rings, and the other work is the epilogue. If
// they share a task, a turn is the first MMAs of an iteration, and the other work is such as attention's softmax.

#include <algorithm>

#include "backends/gpu/passes/kernel_passes.hpp"

namespace tegula::gpu {
namespace {

using Kind = Statement::Kind;

void add_turn(Statements& statements, Statements::iterator first, Statements::iterator end) {
  const auto start = first - statements.begin();
  statements.insert(end, {Kind::pass_turn});
  statements.insert(statements.begin() + start, {Kind::take_turn});
}

void between_tasks(Statements& task) {
  const auto acquires = [](const Statement& each) { return each.holds(Kind::acquire); };
  add_turn(task, std::ranges::find_if(task, acquires),
           std::ranges::find_if(task.rbegin(), task.rend(), acquires).base());
}

// Says whether it added any.
bool within_loops(Statements& statements, bool is_loop) {
  bool has_turns = false;
  for (Statement& each : statements) {
    has_turns |= within_loops(each.body, each.kind == Kind::loop);
    has_turns |= within_loops(each.otherwise, false);
  }
  if (!is_loop || has_turns || std::ranges::count(statements, Kind::mma, &Statement::kind) < 2) return has_turns;

  // A barrier inside a turn would wait for the warpgroup that is waiting for the turn.
  const auto first = std::ranges::find(statements, Kind::mma, &Statement::kind);
  auto end = std::find_if(first, statements.end(), [](const Statement& each) {
    return each.kind == Kind::await_mmas || each.holds(Kind::barrier) || each.holds(Kind::exit);
  });
  if (end == statements.end() || end->outlasts_iteration) return false;
  while (end[-1].kind != Kind::mma) --end;
  add_turn(statements, first, end);
  return true;
}

}  // namespace

void take_turns(Kernel& kernel, const Dialect& /*dialect*/) {
  if (!kernel.team.has_producer || kernel.team.consumers() != 2 * warpgroup_size) return;
  Statements& consumers = std::ranges::find(kernel.body, Kind::roles, &Statement::kind)->otherwise;
  Statements& task = std::ranges::find(consumers, Kind::tasks, &Statement::kind)->body;
  if (kernel.team.turns > 1) return between_tasks(task);
  if (!within_loops(task, false)) return;
  // The first warpgroup starts, and takes the last turn that is passed.
  consumers.insert(consumers.begin(), {Kind::branch, "warpgroup == 1", {{Kind::pass_turn}}});
  consumers.push_back({Kind::branch, "warpgroup == 0", {{Kind::take_turn}}});
}

}  // namespace tegula::gpu
