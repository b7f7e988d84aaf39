#pragma once

// NumPy's .npy format, versions 1 to 3.

#include <string>

#include "io.hpp"
#include "tegula/buffer.hpp"

namespace tegula::cli {

inline constexpr std::string_view npy_signature = "\x93NUMPY";

Buffer read_npy(InputFile& file);
std::string npy_contents(const Buffer& buffer);

}  // namespace tegula::cli
