#pragma once

#include <cstddef>
#include <string_view>

namespace tegula::cli {

inline constexpr std::size_t telling_bytes = 32;  // so many of a file's first bytes tell its kind

// Names a kind of file that is given by mistake, and says what to do. Empty for any other.
std::string_view foreign_kind(std::string_view first_bytes);

}  // namespace tegula::cli
