#pragma once

#include "ir/ir.hpp"

namespace tegula::ir {

// Applies the op's row of the table to its operands and attributes, and gives its result's type: Kind::none if it has
// no result, or has regions, whose yields decide. Throws a trace error at the op's location if the op is ill-formed.
// Safe on any op whose operands are not null.
Type result_type(const Op& op, const Type& declared);

}  // namespace tegula::ir
