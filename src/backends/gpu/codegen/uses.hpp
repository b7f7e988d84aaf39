#pragma once

// When each value of a phase or a function is computed. Most tiles are *lazy*: each consumer computes them, in the
// layout that it wants, so they seldom pass between threads.

#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/numbering.hpp"

namespace tegula::gpu {

// A tile of one element is a variable that all threads hold alike.
inline bool is_single(const ir::Value* value) { return element_count(value->shape()) == 1; }
// For a broadcast, a transpose, or a reshape that only adds or drops axes of extent 1: the operand's axis for each of
// the result's, or no_axis.
std::optional<Shape> operand_axes(const ir::Op& op);

// Whether it is a reshape that leaves the last axis as it is.
bool keeps_rows(const ir::Op& op);

// Whether the kernel writes nothing that may overlap this parameter.
bool is_only_read(const ir::Module& module, const ir::Value* view);

class Uses : public ir::Numbering {
 public:
  Uses(const ir::Module& module, const ir::Block& body);

  const ir::Module& module() const { return module_; }

  // Whether a tile that could be lazy is computed where it stands: a loop would repeat it, a write spoil it, it is a
  // vector that can be made ready while a matmul runs, or it is weights that should be on their way.
  bool is_pinned(const ir::Value* value) const { return pinned_.contains(value); }
  // Whether all uses of a lazy tile are in one consumer.
  bool has_one_consumer(const ir::Value* value) const { return consumers_.contains(value); }
  bool is_needed_after(const ir::Value* lazy, const ir::Op& op) const {
    return needed_.at(lazy).last >= spans_.at(&op).first;
  }
  // Whether the op, which stands beside the scratch, is the first or the last that may touch it.
  bool starts(const ir::Op& op, const ir::Value* scratch) const;
  bool ends(const ir::Op& op, const ir::Value* scratch) const;

 private:
  void follow(const ir::Op& op);
  bool is_read_ahead(const ir::Op& op, Span needed) const;
  bool is_vector_for_epilogue(const ir::Op& op, Span needed) const;

  const ir::Module& module_;
  std::unordered_map<const ir::Value*, Span> needed_;
  std::unordered_map<const ir::Value*, const ir::Op*> consumers_;
  std::unordered_set<const ir::Value*> repeated_, pinned_;
};

}  // namespace tegula::gpu
