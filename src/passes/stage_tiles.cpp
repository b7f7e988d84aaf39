// Needs inline-calls. Guarantees that tiles of more than one element are loaded and stored only in core and weight
// memory, and that there is no prefetch. Each other load or store goes through a scratch of its own by a blocking copy,
// which keeps program order; where no copy is sure to be aligned, it becomes a gather or a scatter. A computed second
// operand of the matrix unit is copied to weight memory. The body of an async can hold no copy, and so stays as it is.

#include "passes/staging.hpp"

namespace tegula::passes {
namespace {

using namespace ir;

class BlockingStager : public Stager {
 public:
  using Stager::Stager;

 private:
  void rewrite(const Op& op) override {
    if (op.code == Opcode::prefetch) return;
    if (in_async()) return copy(op);
    if (needs_staging(op)) return can_copy(op) ? stage(op) : access_each(op);
    if (op.code == Opcode::mma) return multiply(op);
    copy(op);
  }

  void wait(Value* token) { builder().op(Opcode::wait, {token}); }

  void stage(const Op& op) {
    const Value* tile = moved_tile(op);
    Value* scratch = make_slots(tile, op.info().name, slot_space(op), 1).scratch;
    if (op.code == Opcode::load) {
      wait(start_load(op, scratch));
      map(tile, load_whole(scratch, tile->type));
    } else {
      store_whole(scratch, mapped(tile));
      wait(start_copy(covered(op), scratch));
    }
  }

  void access_each(const Op& op) {
    const Shape& shape = moved_tile(op)->shape();
    Values operands = {covered(op)};
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis)
      operands.push_back(builder().build({Opcode::iota, {}, {axis}, Type::tile(i64, shape)}));
    operands.push_back(mapped(op.operands.back()));
    if (op.code == Opcode::load) map(op.result(), builder().op(Opcode::gather, operands));
    else builder().op(Opcode::scatter, operands);
  }

  void multiply(const Op& op) {
    Values operands = mapped(op.operands);
    Value*& second = operands[1];
    if (!second->is(Opcode::load) && suits_weight_memory(second, Space::core)) {
      Value* computed = make_slots(second, "operand", Space::core, 1).scratch;
      Value* weights = make_slots(second, "operand", Space::weight, 1).scratch;
      store_whole(computed, second);
      wait(start_copy(weights, computed));
      second = load_whole(weights, second->type);
    }
    map(op.result(), builder().op(Opcode::mma, operands));
  }
};

}  // namespace

void stage_tiles(Module& module, const Scratchpad& device) { BlockingStager(module, device).run(module.kernel); }

}  // namespace tegula::passes
