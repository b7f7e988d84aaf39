#pragma once

// The threads of a standalone program. Each goes through all the launches, and they share out each phase's tasks as
// runtime/threads/task_sharing.hpp says.

#include "backends/cpu/abi.hpp"
#include "backends/cpu/codegen/emitter.hpp"
#include "backends/cpu/standalone/standalone.hpp"

namespace tegula::cpu {

class ThreadTeam {
 public:
  // Its state lies in the workspace from `start` on.
  ThreadTeam(int threads, int64_t start, int64_t scratch_bytes)
      : threads_(threads), start_(start), scratch_bytes_(round_up(scratch_bytes, workspace_alignment)) {}

  int64_t end() const { return scratches() + threads_ * scratch_bytes_; }

  // Has `work` called with the workspace, through the caller's NAME_threads if that is not null. Gives the Status.
  Reg run(const Emitter& out, Reg workspace, Reg threads, LLVMValueRef work) const;
  // Starts `work`. Gives the thread's Host, and its own part of the workspace.
  std::pair<Reg, Reg> join(const Emitter& out, Reg workspace) const;

  // These are for a function with a phase's parameters. `share` returns when the phase is over. After a failure
  // it runs no more tasks.
  void share(const Emitter& out, LLVMValueRef phase, Reg tasks) const;
  void fail(const Emitter& out, Status status) const;
  // Whether the run has failed, or this thread has left it to the others.
  Reg has_failed(const Emitter& out, Reg host) const;
  // The boolean at this address as 0 or 1, as it was when the first thread came by.
  Reg agree_on(const Emitter& out, Reg host, Reg address) const;

 private:
  int64_t scratches() const;
  void emit_share(const Emitter& out) const;

  int64_t threads_, start_, scratch_bytes_;
};

}  // namespace tegula::cpu
