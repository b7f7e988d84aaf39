#pragma once

#include <vector>

#include "ir/ir.hpp"

namespace tegula::ir {

// What a kernel is traced for: one buffer or number that was passed to it.
struct Actual {
  Type type;            // a view with the buffer's extents, which only pinning keeps, or a scalar
  Parameter parameter;  // the tracer decides `access`
  size_t formal = 0;    // which of the lambda's parameters takes it; a list takes any number
};

using Signature = std::vector<Actual>;

}  // namespace tegula::ir
