#pragma once

#include <limits>
#include <unordered_map>

#include "ir/ir.hpp"

namespace tegula::passes {

// Whether any op in the block, at any depth, is as wanted.
bool holds(const ir::Block& block, const std::function<bool(const ir::Op&)>& wanted);
// Such values may not be used, even by an op with no effect, until some later wait.
inline bool gives_pending_values(const ir::Op& op) { return op.code == ir::Opcode::async && op.results.size() > 1; }

// Refuses what inline-calls and lower-items would have removed.
void require_inlined_and_lowered(const ir::Op& op, const ir::Module& module, std::string_view pass);

// What holds for every element of an i64 value. Of any other type nothing is known.
struct Facts {
  int64_t least = std::numeric_limits<int64_t>::min();
  int64_t greatest = std::numeric_limits<int64_t>::max();
  int64_t divisor = 1;  // 0 if the value is 0
};

class FactFinder {
 public:
  const Facts& operator()(const ir::Value* value);

 private:
  Facts of_result(const ir::Op& op);
  Facts of_index(const ir::Value* argument);

  std::unordered_map<const ir::Value*, Facts> known_;
};

}  // namespace tegula::passes
