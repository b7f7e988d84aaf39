#include "backends/cpu/gangs.hpp"

#include <algorithm>

#include "runtime/launch/reports.hpp"
#include "tegula/control.hpp"

namespace tegula::cpu {

// A fiber is costly to make, so each runs its place in one gang after another.
Gangs::Task::Task(const Gangs& gangs, const Host& host, std::byte* workspace, std::byte* shared)
    : GangHost{host, wait_at_barrier, shared}, fiber([this, &gangs, workspace](Fiber& self) {
        do {
          gangs.function_(gangs.launch_.words.data(), workspace, number, number + 1, this);
          state = State::finished;
        } while (self.suspend());
      }) {}

Gangs::Gangs(const runtime::Launch& launch, PhaseFunction function, GangShape shape, const Host& host,
             std::span<std::byte> workspace)
    : launch_(launch), function_(function), shape_(shape) {
  const int64_t share = std::ssize(workspace) / shape.tasks() / workspace_alignment * workspace_alignment;
  for (int64_t task = 0; task < shape.tasks(); ++task)
    tasks_.emplace_back(*this, host, workspace.data() + task * share,
                        workspace.data() + task / shape.cores * shape.cores * share);
}

void Gangs::wait_at_barrier(GangHost* host, int64_t scope, int64_t barrier) {
  Task& task = *static_cast<Task*>(host);
  task.state = static_cast<Scope>(scope) == Scope::gang ? State::at_gang_barrier : State::at_cluster_barrier;
  task.waits_at = barrier;
  task.abandoned = task.fiber.suspend() ? 0 : 1;
}

void Gangs::run(int64_t gang) {
  for (int64_t next = gang * shape_.tasks(); Task & task : tasks_) {
    task.number = next++;
    task.state = State::ready;
  }
  for (bool moves = true; moves;) {
    for (Task& task : tasks_)
      if (task.state == State::ready) task.fiber.resume();
    moves = release(0, shape_.tasks(), State::at_gang_barrier);
    for (int64_t cluster = 0; cluster < shape_.clusters; ++cluster)
      moves = release(cluster * shape_.cores, shape_.cores, State::at_cluster_barrier) || moves;
  }
  if (std::ranges::count(tasks_, State::finished, &Task::state) != shape_.tasks()) fail_deadlock();
}

bool Gangs::release(int64_t first, int64_t count, State kind) {
  const std::ranges::subrange group(tasks_.begin() + first, tasks_.begin() + first + count);
  const auto has_arrived = [&](const Task& task) { return task.state == kind && task.waits_at == group[0].waits_at; };
  if (!std::ranges::all_of(group, has_arrived)) return false;
  for (Task& task : group) task.state = State::ready;
  return true;
}

void Gangs::fail_deadlock() const {
  const Task& waiting = *std::ranges::find_if(tasks_, [](const Task& task) { return task.state != State::finished; });
  const Task& missing = *std::ranges::find_if(tasks_, [&](const Task& task) {
    const bool is_awaited =
        waiting.state == State::at_gang_barrier || task.number / shape_.cores == waiting.number / shape_.cores;
    return is_awaited && (task.state == State::finished || task.waits_at != waiting.waits_at);
  });
  runtime::fail_deadlock(launch_, {waiting.number, waiting.waits_at},
                         {missing.number, missing.state == State::finished ? -1 : missing.waits_at});
}

}  // namespace tegula::cpu
