#pragma once

#include "ir/ir.hpp"

namespace tegula::ir {

// Throws a trace error, at the op's location, unless the module is well-formed.
void verify(const Module& module);

}  // namespace tegula::ir
