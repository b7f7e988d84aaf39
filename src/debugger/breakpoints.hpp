#pragma once

// From what the user types after `break` to a kernel's statements.

#include <vector>

#include "debugger/state.hpp"
#include "ir/ir.hpp"

namespace tegula::debugger {

// "PLACE", or "PLACE if CONDITION".
Breakpoint parse_breakpoint(std::string_view text);
// Whether `typed` is the path, or its last parts.
bool names_file(std::string_view typed, std::string_view path);
// Such a breakpoint stops a launch only once.
bool is_at_entry(const Breakpoint& breakpoint, const ir::Module& module);
std::vector<const ir::Op*> statements_for(const Breakpoint& breakpoint, const ir::Module& module);

}  // namespace tegula::debugger
