#pragma once

// Whether steps can be the stages of one loop nest, and how. If they are not evaluated, the answer holds for all values
// within their Dims' bounds.

#include <span>
#include <string_view>
#include <vector>

#include "plan/plan.hpp"

namespace tegula::graph {

struct Merged {
  std::string_view obstacle;  // if it is not empty, the rest means nothing
  // Their arguments are the steps', in the same order, but their spaces start with the nest's outer axes and rows.
  std::vector<Step> stages = {};
  kernels::Nest nest = {};  // but for the height of its bands

  // Whether the nest keeps the scores of an attention to itself.
  bool holds_scores() const;
};

Merged merge(std::span<const Step> steps);
// The same for evaluated steps, by what can be proved of their formulas.
using Merge = std::function<Merged(std::span<const Step>)>;

}  // namespace tegula::graph
