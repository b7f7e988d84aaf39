#pragma once

// NumPy's .npy format, versions 1 to 3.

#include <string>

#include "tegula/buffer.hpp"

namespace tegula::cli {

Buffer read_npy(const std::string& path);
std::string npy_contents(const Buffer& buffer);

}  // namespace tegula::cli
