#pragma once

// The environment's variables.

#include <string>

namespace tegula {

// The variable's value without surrounding white space; empty if it is not set.
std::string environment_text(const char* variable);
std::string trimmed(std::string text);
// A variable that is 1 for on and 0 for off. Any other text is an error, and an empty one counts as not set.
bool environment_flag(const char* variable, bool if_not_set = false);

inline constexpr int most_threads = 1024;

inline std::string dump_folder() { return environment_text("TEGULA_DUMP_DIR"); }
// `tegula debug` sets these two for the program that it starts.
inline std::string debugger_socket() { return environment_text("TEGULA_DEBUGGER"); }
inline std::string debugger_device() { return environment_text("TEGULA_DEBUGGER_DEVICE"); }
// And `tegula profile` this one.
inline std::string profile_location() { return environment_text("TEGULA_PROFILE"); }

}  // namespace tegula
