#pragma once

#include <vector>

#include "plan/box.hpp"

namespace tegula::aot {

// A few boxes that cover the ranges, within each of which one schedule is good enough. A library has code for each.
std::vector<graph::Box> size_classes(const std::vector<graph::Range>& ranges);

}  // namespace tegula::aot
