#pragma once

#include "ir/ir.hpp"

namespace tegula::lang {

// Turns each loop that tg::break_if may leave into a loop_while that also tests whether it has.
void form_exits(ir::Function& function);

}  // namespace tegula::lang
