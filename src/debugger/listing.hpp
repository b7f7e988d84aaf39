#pragma once

// Source lines, frames and values, as the debugger shows them. All but the first two end in a line break.

#include "debugger/session.hpp"

namespace tegula::debugger {

std::string function_of(const Frame& frame);
// Of the core in focus: "name at file:line".
std::string frame_text(const Session& session, size_t level);

// It also makes `list` start around the line.
std::string show_line(Location location, State& state);
// `place` is what follows the command.
std::string list(std::string_view place, State& state);

// "$1 = 5"
std::string history_text(const Value& value, std::string_view format, State& state);
// Those whose names the chosen frame has.
std::string displays_text(const Session& session, std::span<const Display> displays);

}  // namespace tegula::debugger
