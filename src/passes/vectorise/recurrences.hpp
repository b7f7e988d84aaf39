#pragma once

// Says how each value that a loop carries can do without the trip before.

#include <variant>

#include "ir/ir.hpp"

namespace tegula::passes {

// A select, or a result of a branch.
struct ScheduledKernel {
  static std::optional<ScheduledKernel> of(const ir::Value* value);

  const ir::Value *condition, *if_true, *if_false;
};

struct Recurrence {
  enum class Kind : std::uint8_t {
    fixed,
    induction,  // an integer to which `combiner` applies the same `step` in each trip
    reduction,  // only ever combined with other values by `combiner`, so each lane can keep a part
    latest,     // replaced by values that do not depend on it, in trips that do not either
    extreme,    // replaced by a value that compares better: `combiner` is max or min
    companion,  // replaced whenever the extreme at `leader` is
  };

  Kind kind = Kind::fixed;
  ir::Opcode combiner = {};
  const ir::Value* step = nullptr;
  bool keeps_first = false;  // of equal extremes
  size_t leader = 0;
};

// One for each result of the loop, or why there is none.
std::variant<std::vector<Recurrence>, std::string> recurrences_of(const ir::Op& loop, const ir::Module& module);

}  // namespace tegula::passes
