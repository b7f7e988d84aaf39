#pragma once

#include "ir/ir.hpp"

namespace tegula::ir {

// Of regions and calls together. Everything that walks the IR recurses, so depth must be bounded.
inline constexpr int max_nesting = 200;

// Throws a trace error, at the op's location, unless the module is well-formed.
void verify(const Module& module);

}  // namespace tegula::ir
