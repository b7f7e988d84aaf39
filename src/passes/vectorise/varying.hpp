#pragma once

#include <unordered_set>

#include "ir/ir.hpp"

namespace tegula::passes {

// Which values of a region may differ between the lanes that run it together. The others are uniform.
class Varying {
 public:
  // `seeds` are the region's arguments and results that vary whatever their operands are.
  Varying(const ir::Block& region, const ir::Values& seeds);

  bool operator()(const ir::Value* value) const { return values_.contains(value); }
  bool any_of(std::span<ir::Value* const> values) const;
  // Whether lanes may take different ways through the branch or loop.
  bool diverges(const ir::Op& op) const;

 private:
  void visit(const ir::Op& op);
  // From the last of the values to the last of the definitions.
  void hand_on(const ir::Values& values, const std::vector<std::unique_ptr<ir::Value>>& definitions, size_t count);

  std::unordered_set<const ir::Value*> values_;
};

// Whether each lane must do the op for itself, even with the same operands.
inline bool is_done_by_each(const ir::Op& op) {
  using enum ir::Opcode;
  return op.code == atomic || op.code == call || op.code == print || op.code == statement || op.code == across;
}

}  // namespace tegula::passes
