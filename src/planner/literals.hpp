#pragma once

#include <vector>

#include "plan/plan.hpp"

namespace tegula::graph {

// A scalar constant is part of its kernel's code, where it costs nothing. But many steps that differ only in such
// constants would each have a kernel to compile. This makes those constants arguments, so that they share one.
void pass_varying_literals(std::vector<Step>& steps);

}  // namespace tegula::graph
