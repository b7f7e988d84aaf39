#pragma once

// Decides, for one phase or function, which tiles need memory of their own.

#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/numbering.hpp"

namespace tegula::cpu {

// A tile of one element lives in a register, whatever its rank.
inline bool is_single(const ir::Value* value) { return element_count(value->shape()) == 1; }
// Vectors lie along the last axis that is longer than 1. A single element has none, and gets 0.
size_t vector_axis(const Shape& shape);
// For a reshape that only adds or drops axes of extent 1: the operand's axis for each of the result's, or -1.
std::optional<Shape> kept_axes(const ir::Op& op);
// Whether the op gives its operand's elements again, and so can be a strided view of them.
bool is_view_op(const ir::Op& op);

class Placement : public ir::Numbering {
 public:
  Placement(const ir::Module& module, const ir::Block& body);

  const ir::Module& module() const { return module_; }
  // Whether the tile is computed inside the loops of its one consumer, and so is never stored.
  bool is_fused(const ir::Value* value) const { return consumers_.contains(value); }
  // Whether nothing can write the memory of this `read` while its result is still needed.
  bool can_read_in_place(const ir::Op& read) const;
  // The `write` that is all that becomes of `maker`'s result, if the result may as well be made in its window; or null.
  const ir::Op* direct_write(const ir::Value* result, const ir::Op& maker) const;
  // The same through element-wise ops, which may drop the last columns, if `maker` may as well read its `sources`
  // there.
  const ir::Op* epilogue_write(const ir::Value* result, const ir::Op& maker,
                               const std::vector<const ir::Value*>& sources) const;
  // Whether the value is there before the op starts.
  bool precedes(const ir::Value* value, const ir::Op& op) const;

 private:
  void fuse(const ir::Op& op);
  // The one op in whose loops all of the value's uses are, each row in its own place; or null.
  const ir::Op* sole_consumer(const ir::Value* value) const;
  bool only_reads_between(const ir::Op& first, const ir::Op& last) const;
  // The last op of `block` during which the value's elements are read, and whether each is read at its own position.
  void find_last_use(const ir::Value* value, const ir::Block* block, const ir::Op*& last, bool& in_order,
                     std::unordered_set<const ir::Value*>& seen) const;

  const ir::Module& module_;
  std::unordered_map<const ir::Value*, const ir::Op*> consumers_;
};

}  // namespace tegula::cpu
