#pragma once

// What the passes that turn loads and stores into copies share.

#include <unordered_set>

#include "ir/rewriter.hpp"
#include "passes/facts.hpp"
#include "passes/scratchpad.hpp"

namespace tegula::passes {

// A parameter counts as global, even if a launch puts it in chip memory.
Space space_of(ir::Value* view);
inline bool is_near(Space space) { return space == Space::core || space == Space::weight; }
// The tile that a load gives or a store takes.
inline ir::Value* moved_tile(const ir::Op& op) { return op.results.empty() ? op.operands.back() : op.result(); }
// Whether the op loads or stores more than one element of memory that is not the core's own.
bool needs_staging(const ir::Op& op);

// An op's use of a parameter or a scratch. The first parameter of an overlap group stands for all of it.
struct Touch {
  const ir::Op* op;
  const ir::Value* memory;
  bool writes;
};

std::vector<Touch> touches_in(const ir::Block& block, const ir::Module& module);

class Stager : public ir::Rewriter {
 public:
  Stager(const ir::Module& module, const Scratchpad& device);

 protected:
  // Room for `count` tiles of one type, each of which starts aligned.
  struct Slots {
    ir::Value* scratch = nullptr;
    ir::Type tile;
  };

  // Whether ops are being built into an async, which can hold no copy.
  bool in_async() const;
  // Whether a copy can do the load or store, as it cannot with no route, or where it might start misaligned on chip.
  bool can_copy(const ir::Op& access);
  bool suits_weight_memory(const ir::Value* operand, Space from) const;
  Space slot_space(const ir::Op& access) const;
  int64_t slot_elements(const ir::Type& tile) const;

  Slots make_slots(const ir::Value* tile, std::string_view role, Space space, int64_t count) const;
  ir::Value* slot(const Slots& slots, ir::Value* number) const;
  // The elements that an old load or store covers, as a view of its tile's shape.
  ir::Value* covered(const ir::Op& access) const;
  // Both give the token.
  ir::Value* start_load(const ir::Op& load, ir::Value* to) const;
  ir::Value* start_copy(ir::Value* to, ir::Value* from, const ir::Values& after = {}) const;
  ir::Value* load_whole(ir::Value* view, const ir::Type& tile) const;
  void store_whole(ir::Value* view, ir::Value* tile) const;

  const ir::Module& module_;
  const Scratchpad& device_;

 private:
  std::optional<Shape> aligned_strides(const ir::Value* view);
  bool is_aligned(const ir::Value* index, int64_t stride);
  ir::Value* slice(ir::Value* view, ir::Values at, const Shape& shape) const;

  std::unordered_set<const ir::Value*> not_only_weights_;  // values with a use other than as an mma's second operand
  FactFinder facts_;
};

}  // namespace tegula::passes
