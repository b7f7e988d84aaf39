#pragma once

// The source files that locations name, found while the program runs.

#include <string>
#include <vector>

#include "base/error.hpp"

namespace tegula {

// Whether the location lies in Tegula or in the standard library. Its name must be the compiler's own text.
bool is_library_code(Location location);

// The compiler may have had a relative name, so this looks from the current folder, and from the folders around the
// program. It gives the name itself if the file is not found.
std::string find_source(Location location);

// Empty if the file cannot be read.
std::vector<std::string> read_lines(const std::string& path);

}  // namespace tegula
