#pragma once

// Gangs and calls, as jumps within one kernel. A gang's tasks run until each comes to a barrier, and then meet at one
// place in the code, whichever barrier that was. A function's variables lie in a frame in the workspace, so recursion
// needs no stack of the device's.

#include <deque>

#include "backends/gpu/codegen/tiles.hpp"

namespace tegula::gpu {

class Jumps {
 public:
  Jumps(Source& out, Memories& memories, const Team& team, const ir::Module& module, bool is_gang);

  // Writes what runs one task, or one gang. `function` writes the body of each function, and gives its Tiles.
  using Body = std::function<void(const ir::Block&, const std::function<void(Tiles&)>& begin,
                                  const std::function<void(Tiles&)>& end)>;
  void emit_task(const std::function<void()>& task, const Body& function);
  // What must come before it, once it is written.
  void emit_frames() const;

  void emit_barrier(const ir::Op& barrier);
  void emit_call(Tiles& tiles, const ir::Op& call);
  const Text& depth() const { return current_->depth; }
  // Ends the task.
  void leave() const;

 private:
  struct Callee {
    const ir::Function& function;
    Text type, frame, depth, site;
    Declarations members;
    Texts parameters = {};
    Text result = {};

    // A member of the frame that a call is about to take, or has just left.
    Text in_next(const Text& member) const { return frame + "[1]." + member.substr(members.prefix.size()); }
  };

  void emit_functions(const Body& function);
  void emit_meeting(const Area& states) const;
  void emit_switch(const Text& number, std::string_view label, const std::vector<int64_t>& cases) const;

  Source& out_;
  Memories& memories_;
  const Team& team_;
  bool is_gang_;
  std::deque<Callee> callees_;
  const Callee* current_ = nullptr;
  Text state_, runs_, site_;
  std::vector<int64_t> barriers_, returns_;
};

}  // namespace tegula::gpu
