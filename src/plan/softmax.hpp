#pragma once

#include <optional>

#include "plan/fused_op.hpp"

namespace tegula::graph {

// A row-wise fused op that stores only exp(x - max x) / sum exp(x - max x), however it spells that.
struct Softmax {
  size_t scores;    // the instruction that is x
  bool clears_nan;  // it then replaces NaN by 0, as it is in a row that is all masked
};

std::optional<Softmax> find_softmax(const FusedOp& fused);

}  // namespace tegula::graph
