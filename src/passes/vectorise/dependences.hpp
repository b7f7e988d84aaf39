#pragma once

// Says whether trips of a loop may run in step, as far as memory goes.

#include "passes/vectorise/recurrences.hpp"

namespace tegula::passes {

// A sum of multiples of i64 values, which wraps. The value null stands for 1.
struct Linear {
  void add(const Linear& other, int64_t factor);
  int64_t constant() const;
  bool is_constant() const { return terms.empty() || (terms.size() == 1 && terms[0].first == nullptr); }

  std::vector<std::pair<const ir::Value*, int64_t>> terms;
};

struct Dependences {
  // Two accesses that move by `slope` in each trip are safe if `distance` is 0, or that of all the lanes.
  struct Check {
    Linear distance;
    int64_t slope;
  };

  std::string obstacle;  // why they may not, or empty
  int64_t widest = INT64_MAX;
  std::vector<Check> checks;  // for when the loop starts
  int64_t scattered = 0;      // accesses that would be neither contiguous nor uniform
};

Dependences dependences_of(const ir::Op& loop, const std::vector<Recurrence>& recurrences, const ir::Module& module);

}  // namespace tegula::passes
