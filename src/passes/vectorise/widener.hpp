#pragma once

// Rewrites a region so that many lanes run it in step. Varying values become wide, and divergent control flow becomes
// masks. Whatever has an effect runs only if some lane is on, so uniform ops stay as they are.

#include "ir/rewriter.hpp"
#include "passes/vectorise/lanes.hpp"
#include "passes/vectorise/varying.hpp"
#include "passes/vectorise/vectorise.hpp"

namespace tegula::passes {

class Widener : public ir::Rewriter {
 protected:
  // The lanes that are on. Null stands for all.
  struct Active {
    ir::Value* count = nullptr;  // the first so many, where the lanes have one axis; a box can say that much
    ir::Value* mask = nullptr;
  };

  explicit Widener(const VectorUnit& unit) : unit_(unit) {}

  // Between these two, ops go to `widen`, and otherwise to `rewrite_outside`.
  void begin(Shape lanes, Varying varying);
  void end() { session_.reset(); }
  virtual void rewrite_outside(const ir::Op& op) = 0;
  virtual void widen(const ir::Op& op);

  Lanes& lanes() { return session_->lanes; }
  bool varies(const ir::Value* old) const { return session_->varying(old); }
  Active& active() { return session_->active; }
  // Both count and mask, as a mask.
  ir::Value* lanes_on();
  ir::Value* lanes_counted();
  // The new value: as an operand for Lanes::apply, or in full.
  ir::Value* operand(const ir::Value* old);
  ir::Value* wide(const ir::Value* old) { return lanes().stretch(operand(old), old->shape()); }
  // The block's arguments are stretched where they vary. It gives what it yields, as operands.
  ir::Values widen_block(const ir::Block& block, const ir::Values& arguments, ir::Value* mask = nullptr);
  void map_results(const ir::Op& op, const ir::Values& results);

  // Each run of `sharers` lanes gets an instance of the scratch.
  void replicate_scratch(const ir::Op& op, int64_t sharers);
  // Does the op in one lane after another, or in every `step`th.
  void serialise(const ir::Op& op, int64_t step = 1);

  ir::Values branch(ir::Value* condition, const std::function<ir::Values()>& if_true,
                    const std::function<ir::Values()>& if_false);
  ir::Values loop(const ir::Values& bounds, const ir::Values& initial,
                  const std::function<ir::Values(ir::Value*, ir::Values)>& body, int64_t stages = 0);

  const VectorUnit& unit_;

 private:
  struct Session {
    Lanes lanes;
    Varying varying;
    Active active = {};
    std::unordered_map<const ir::Value*, int64_t> sharers = {};  // of each replicated scratch
  };

  // An element of a uniform view, if `mask` holds.
  struct Address {
    ir::Value* view = nullptr;
    ir::Values indices;
    ir::Value* mask = nullptr;
  };

  // A view whose elements from `at` on are those of the lanes, which lie along `axes` of the tile.
  struct Box {
    ir::Values view_and_at;
    Shape shape, axes;
  };

  void rewrite(const ir::Op& op) final { session_ != nullptr ? widen(op) : rewrite_outside(op); }
  ir::Value* like(const ir::Value* old, ir::Value* value);
  ir::Values like(const std::vector<std::unique_ptr<ir::Value>>& olds, const ir::Values& values);
  ir::Values in_full(const ir::Op& op, ir::Values values);

  void widen_rearrangement(const ir::Op& op);
  void widen_branch(const ir::Op& op);
  void widen_loop(const ir::Op& op);
  void widen_while(const ir::Op& op);
  ir::Values widen_arm(const ir::Op& op, const ir::Block& arm, ir::Value* mask);
  bool is_cheap_and_harmless(const ir::Block& arm) const;

  void widen_access(const ir::Op& op);
  Address address_of(const ir::Op& access);
  void step_back(const ir::Op& view, Address& address);
  std::optional<Box> box_of(const Address& address);
  ir::Values scattered(const Address& address, ir::Value* mask, const Shape& own, ir::Value* last);
  ir::Value* read(const ir::Op& op, const Address& address);
  void write(const ir::Op& op, const Address& address);

  std::unique_ptr<Session> session_;
};

}  // namespace tegula::passes
