#pragma once

// Functions that are not inlined. Each has an area at the start of the workspace: the count of its calls in progress,
// and a frame for each. Its parameters are those of a phase, but the words are the call's own and there is one task.

#include "backends/cpu/codegen/tiles.hpp"

namespace tegula::cpu {

std::string function_symbol(const ir::Module& module, std::string_view name);

// Returns from the caller if the function has reported a fault.
void emit_call(Tiles& tiles, const ir::Module& module, const ir::Op& call, Reg task);

// The function's own side.
class Callee {
 public:
  // `area` is in bytes from the workspace's start.
  Callee(const Emitter& out, const ir::Function& function, int64_t area);

  Reg depth() const { return depth_; }
  Reg frame() const { return frame_; }
  void receive_arguments(Tiles& tiles) const;
  // Gives the area's size.
  int64_t finish(const Tiles& tiles) const;

 private:
  const Emitter& out_;
  const ir::Function& function_;
  LLVMValueRef frame_bytes_;  // a constant that is known only at the end
  Reg count_, depth_, frame_;
};

}  // namespace tegula::cpu
