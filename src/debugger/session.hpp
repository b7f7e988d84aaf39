#pragma once

// One launch under the debugger, inside the program: when it stops, and what has the focus while it is stopped.

#include <csignal>
#include <set>
#include <unordered_map>

#include "debugger/channel.hpp"
#include "debugger/core.hpp"

namespace tegula::debugger {

class Session final : public interp::Watcher {
 public:
  enum class Motion : std::uint8_t { stopped, free, step, next, finish };

  // Waits for its turn.
  Session(const runtime::Launch& launch, const ir::Module& module);
  ~Session() override;

  interp::CoreWatcher& core(int cluster, int core) override;
  void fault(const Error& error) override;
  void end_phase() override;

  // ---- For the cores

  AddressPlan addresses;

  void at_statement(Core& core);
  void after_call(Core& core, const std::optional<Value>& result);
  void after_task(Core& core);
  bool steps(const Core& core) const { return motion_ != Motion::free && stepped_ == &core; }

  // ---- For the commands

  std::map<std::pair<int, int>, Core> cores;
  Core* focus = nullptr;
  size_t level = 0;  // of the chosen frame, from the innermost

  // Where a core's frame is: at its statement, unless the core waits or has failed within that.
  Location location(const Core& core, size_t frame) const;
  std::string activity_text(const Core& core) const;
  void resume(Motion motion);

 private:
  void place_breakpoints();
  // Empty if none holds.
  std::string breakpoint_text(const Core& core);
  bool ends_step(const Core& core);
  void stop(Core& core, const std::string& reason, const std::string& postscript = {});

  const ir::Module& module_;
  Channel channel_;
  Message message_;
  struct sigaction interrupt_before_ = {};
  std::unordered_map<const ir::Op*, std::vector<size_t>> breakpoints_;
  std::set<int> entered_;  // the breakpoints at the kernel's entry that have stopped it

  Motion motion_ = Motion::free;
  Core* stepped_ = nullptr;  // null if the next statement of any core ends the step
  std::optional<Word> stepped_item_;
  size_t depth_ = 0;  // how many frames the core may have when the step ends

  Core* last_ended_ = nullptr;
  const Core* stopped_ = nullptr;
  bool is_at_breakpoint_ = false;
  std::optional<Location> fault_;
  std::string last_header_;
};

}  // namespace tegula::debugger
