#pragma once

// Expressions with C++'s operators and NumPy's subscripts. docs/how-to/debugger.md lists what they may hold.

#include "debugger/value.hpp"

namespace tegula::debugger {

using Names = std::function<std::optional<Value>(const std::string& name)>;

Value evaluate(std::string_view text, const Names& names);
// Whether any element is true.
bool holds(std::string_view text, const Names& names);
// Throws if it is not well formed.
std::vector<std::string> names_in(std::string_view text);

}  // namespace tegula::debugger
