#include "backends/sim/launch.hpp"

#include "backends/sim/core_runner.hpp"

namespace tegula::sim {
namespace {

class Scheduler {
 public:
  Scheduler(Running& running, const interp::Watching& watching)
      : running_(running), runners_(static_cast<size_t>(running.chip.clusters * running.chip.cores_per_cluster)) {
    for (int number = 0; number < std::ssize(runners_); ++number)
      watchers_.push_back(
          watching.core(number / running.chip.cores_per_cluster, number % running.chip.cores_per_cluster));
  }

  void run_phase(const ir::Op& phase, int64_t tasks) {
    running_.timeline.start_phase();
    ++phase_number_;
    const interp::GangShape shape(phase);
    for (int64_t started = 0;;) {
      if (started < tasks && start(phase, shape, started)) started += shape.size();
      else if (CoreRunner* runner = furthest_behind()) runner->resume();
      else return;
    }
  }

 private:
  bool start(const ir::Op& phase, interp::GangShape shape, int64_t first_task) {
    std::vector<Core*> cores = running_.timeline.place(phase.attributes.empty() ? 0 : shape.clusters, shape.cores);
    if (cores.empty()) return false;
    const auto team = std::make_shared<Team>(Team{{running_.launch, shape}, std::move(cores)});
    team->gang.start(first_task);
    for (int place = 0; place < shape.size(); ++place) {
      const int number = team->cores[place]->number();
      if (running_.checker != nullptr) running_.checker->clear_cluster(number / running_.chip.cores_per_cluster);
      if (runners_[number] == nullptr) runners_[number] = std::make_unique<CoreRunner>(running_, watchers_[number]);
      runners_[number]->start(phase, phase_number_, team, place);
    }
    return true;
  }

  CoreRunner* furthest_behind() const {
    CoreRunner* found = nullptr;
    for (const auto& runner : runners_)
      if (runner != nullptr && runner->can_run() && (found == nullptr || runner->now() < found->now()))
        found = runner.get();
    return found;
  }

  Running& running_;
  std::vector<std::unique_ptr<CoreRunner>> runners_;  // by core, once it has had a task
  std::vector<interp::CoreWatcher*> watchers_;
  int64_t phase_number_ = 0;
};

}  // namespace

Timing run_launch(const Chip& chip, const runtime::Launch& launch, const Lowered& lowered, bool checks,
                  Timeline& timeline, Cycles ready) {
  const interp::Interpreter host(launch, lowered.module);
  LaunchChecker checker(launch, lowered.module, chip.clusters);
  Running running{chip, launch, lowered, timeline, checks ? &checker : nullptr, {}};
  running.cluster_memories.resize(static_cast<size_t>(chip.clusters));
  const interp::Watching watching(launch, lowered.module);
  Scheduler scheduler(running, watching);
  timeline.start_launch(ready);
  for (const auto& op : lowered.module.kernel.body->ops) {
    if (op->code != ir::Opcode::phase) continue;
    watching.run_phase([&] {
      try {
        scheduler.run_phase(*op, host.task_count(*op));
      } catch (const Error&) {
        checker.throw_postponed();  // it is the likely cause
        throw;
      }
      checker.throw_postponed();
    });
  }
  if (checks) watching.run_phase([&] { checker.require_outputs_written(host); });
  return timeline.finish_launch();
}

}  // namespace tegula::sim
