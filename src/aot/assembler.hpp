#pragma once

// Puts a standalone program together: for each size class, its launches and their places in memory.

#include "aot/calls.hpp"
#include "aot/interface.hpp"

namespace tegula::aot {

// The storage of an input or an output stands for the parameter that has its index among those of that kind.
cpu::Standalone assemble(const Interface& interface, std::vector<Box> boxes, const std::vector<graph::Guard>& guards,
                         const Target& target, const std::function<std::vector<Call>(const Box&)>& calls_in);

}  // namespace tegula::aot
