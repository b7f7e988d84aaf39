#pragma once

// Puts a standalone program together, from a launch table for each size class.

#include <functional>
#include <vector>

#include "aot/interface.hpp"
#include "plan/call.hpp"

namespace tegula::aot {

// The calls of one kind of chain, in a box.
using CallsIn = std::function<std::vector<graph::Call>(const graph::Chain&, const Box&)>;

// Makes the plan's states dense, as a library's outputs are.
void drop_spare_capacity(graph::Plan& plan);

// Of the plan it takes only the guards, the regions and the states. The storage of an input or an output stands for the
// parameter that has its index among those of that kind.
cpu::Standalone assemble(const Interface& interface, const graph::Plan& plan, const std::vector<graph::Chain>& chains,
                         std::vector<Box> boxes, const runtime::Backend& backend, const CallsIn& calls_in);

}  // namespace tegula::aot
