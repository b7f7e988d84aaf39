#pragma once

#include "ir/ir.hpp"

namespace tegula::lang {

// Gives a freshly traced kernel the form that ir::Module describes. Each stretch of effects between parallel loops
// becomes a phase of one task, and a phase computes again whatever it needs from the top level.
void form_phases(ir::Module& module);

}  // namespace tegula::lang
