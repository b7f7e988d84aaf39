#pragma once

// Finds how much of each tile of a phase is ever stored, so that an edge tile does only that work. The rest of a tile
// may hold anything.

#include <unordered_map>
#include <vector>

#include "backends/cpu/codegen/placement.hpp"
#include "backends/cpu/machine.hpp"

namespace tegula::cpu {

// The first ceil(round_up(end, multiple) / divisor) elements along an axis.
struct Bound {
  const ir::Value* end;
  int64_t multiple = 1;
  int64_t divisor = 1;

  bool operator==(const Bound&) const = default;
};

// For each axis, bounds of which the greatest counts. With none, the whole axis is needed.
using Need = std::vector<std::vector<Bound>>;

class Demand {
 public:
  Demand(const ir::Block& body, const Placement& placement, const Machine& machine);

  // Its bounds are all computed before the value is.
  Need of(const ir::Value* value) const;
  static Need of_window(const ir::Value* window);

 private:
  void visit(const ir::Block& block, const std::vector<Need>& yielded);
  void visit(const ir::Op& op);
  void visit_loop(const ir::Op& loop);
  void visit_rearrangement(const ir::Op& op);
  void add(const ir::Value* value, Need need);
  void add_whole(const ir::Value* value) { add(value, Need(value->type.rank())); }

  const Placement& placement_;
  const Machine& machine_;
  std::unordered_map<const ir::Value*, Need> needs_;
};

}  // namespace tegula::cpu
