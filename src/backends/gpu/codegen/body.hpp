#pragma once

// Walks the ops of a phase or a function in order, and writes its control flow.

#include "backends/gpu/codegen/jumps.hpp"
#include "backends/gpu/matmul/warp_specialisation.hpp"

namespace tegula::gpu {

class Body {
 public:
  // A producer runs only its own ops, and carries no values.
  Body(Tiles& tiles, Jumps& jumps, const Ops* of_producer = nullptr)
      : tiles_(tiles), out_(tiles.out), memories_(tiles.memories), jumps_(jumps), of_producer_(of_producer) {}

  void emit(const ir::Block& block);
  void emit(const ir::Op& op);

 private:
  // The variables that hold a value from one region to the next.
  struct Variable {
    Registers registers;
    bool is_in_pairs = false;  // of 16-bit elements, which would otherwise take a register each
  };
  using Carried = std::vector<Variable>;

  void emit_value(const ir::Op& op);
  void emit_wait(const ir::Op& op);
  void emit_concat(const ir::Op& op);
  void place(const ir::Op& scratch);
  void fail_when(const Text& condition, int64_t site);

  Carried declare_results(const ir::Op& op);
  void assign(const Carried& carried, std::span<ir::Value* const> values);
  void receive(const std::vector<std::unique_ptr<ir::Value>>& values, const Carried& carried);
  void emit_region(const ir::Block& block, const Carried& carried, const std::function<void()>& before_yield = {});
  void emit_loop(const ir::Op& op);
  void emit_while(const ir::Op& op);
  void emit_branch(const ir::Op& op);

  Tiles& tiles_;
  Source& out_;
  Memories& memories_;
  Jumps& jumps_;
  const Ops* of_producer_;
  Accesses slots_;  // that asynchronous copies fill
  Text copies_;     // how many groups of copies have been started; a token is one of these numbers
};

}  // namespace tegula::gpu
