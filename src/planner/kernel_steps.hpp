#pragma once

// Turns a fused group into a step: its anchor's operands and prologues, its ops, and its loads and stores.

#include "graph/passes/fusion.hpp"
#include "planner/anchor_operands.hpp"

namespace tegula::graph {

class KernelSteps {
 public:
  KernelSteps(Draft& draft, AnchorOperands& operands, const Fusion& fusion)
      : draft_(draft), operands_(operands), fusion_(fusion) {}

  void plan_kernel(const Group& group);
  // For an anchor that updates its first operand. Unless it `may_overwrite` that, it starts from a copy.
  void plan_update(const Group& group, bool may_overwrite);
  // Like a view, such a member has no memory, and keeps its operands' alive.
  bool is_left_to_readers(Value member) const { return fusion_.left_to_readers[member->id]; }

 private:
  // The step may have its first argument already.
  void begin_anchor(Step& step, Value anchor);
  // `slot` is the operand's place among the anchor's.
  void append_prologue(Step& step, size_t slot, Value operand);
  size_t append_source(Step& step, size_t slot, Value value, const Values& views);
  // The innermost view is the last.
  Tensor through(Tensor tensor, const Values& views, Value reader);
  void finish_kernel(Step step, const Group& group);
  Instruction instruction_for(Value member) const;
  // A tensor of a member's shape, as the group's kernel sees it. Nothing if no strides express that.
  std::optional<Tensor> in_space(const Group& group, Value member, const Tensor& tensor) const;
  // The member sees `operand` through these further views, the innermost last.
  size_t append_operand(Step& step, const Group& group, Value member, Value operand, Values views = {});
  // A view of an element-wise op's result is that op on the same view of each operand.
  size_t append_recomputed(Step& step, const Group& group, Value member, Value value, Values views);
  bool is_read_outside(const Group& group, Value value) const;
  // A GPU reads and writes 16 bytes at once only in rows that start on such a boundary. A matmul gains so much from
  // that, that it pays even if the result must then be copied to where it is wanted.
  Tensor place_for(const Group& group, Value member, const Order& natural);
  void append_store(Step& step, const Group& group, Value member, size_t instruction, const Order& natural);
  // All but those that only other kernels' readers need.
  Values members_to_compute(const Group& group) const;

  Draft& draft_;
  AnchorOperands& operands_;
  const Fusion& fusion_;
};

}  // namespace tegula::graph
