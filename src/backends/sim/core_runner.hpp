#pragma once

// Runs tasks on one simulated core: the interpreter gives the values, the timeline the time, the checker the faults.

#include <optional>

#include "backends/interp/gang.hpp"
#include "backends/sim/checker.hpp"
#include "backends/sim/pipeline.hpp"
#include "backends/sim/timeline.hpp"

namespace tegula::sim {

// What all the cores of a launch share.
struct Running {
  const Chip& chip;
  const runtime::Launch& launch;
  const Lowered& lowered;
  Timeline& timeline;
  LaunchChecker* checker;  // null with the checks off
  std::vector<std::vector<std::byte>> cluster_memories;
};

// The tasks that were started together.
struct Team {
  interp::Gang gang;
  std::vector<Core*> cores;
};

class CoreRunner final : public interp::Processor {
 public:
  CoreRunner(Running& running, interp::CoreWatcher* watcher);

  void start(const ir::Op& phase, int64_t phase_number, std::shared_ptr<Team> team, int place);
  bool can_run() const { return team_ != nullptr && team_->gang.can_run(place_); }
  Cycles now() const { return core_->now(); }
  // Goes on until the task ends, waits at a barrier, or is ahead of another in modelled time.
  void resume() { turns_.resume(); }

 private:
  std::byte* allocate(const ir::Op& scratch, int64_t bytes, int64_t depth) override;
  void barrier(const ir::Op& op) override;
  void access(const ir::Op& op, const Place& place) override;
  Word copy(const ir::Op& op, const Place& to, const Place& from, Tokens after) override;
  Word begin_async(const ir::Op& op, Tokens after) override;
  void end_async() override;
  void wait(const ir::Op& op, Tokens tokens) override;
  void use(const ir::Op& op, Word token) override;
  Word counter(const ir::Op& op) override;
  void enter_task(int64_t task) override;
  void compute(const ir::Op& op) override;

  void run_task();
  bool keep_pace();
  bool is_stepped() const { return watcher_ != nullptr && watcher_->is_stepped(); }
  void throw_for_debugger() const;
  Footprint footprint(const interp::Memory& memory, std::span<const interp::Piece> pieces) const;
  void require_aligned(const ir::Op& op, const Place& side, std::string_view verb) const;
  Word issue(const ir::Op& op, Tokens after);
  Cycles end_of(Tokens tokens) const;

  Running& running_;
  interp::CoreWatcher* watcher_;
  interp::Interpreter interpreter_;
  std::optional<TaskChecker> checker_;
  std::array<std::vector<std::byte>, space_names.size()> memories_;
  const ir::Op* phase_ = nullptr;
  std::shared_ptr<Team> team_;  // null when idle
  int place_ = 0;
  Core* core_ = nullptr;
  Seat seat_;
  std::vector<Cycles> token_ends_;
  std::vector<bool> asyncs_;  // by token; the others are copies
  interp::Turns turns_;       // last, so that a task that is cut short unwinds while the rest exists
};

}  // namespace tegula::sim
