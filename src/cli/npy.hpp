#pragma once

// NumPy's .npy format, versions 1 to 3.

#include <string>

#include "io.hpp"
#include "tegula/buffer.hpp"
#include "tegula/npy.hpp"

namespace tegula::cli {

using detail::npy_signature;

Buffer read_npy(InputFile& file);
std::string npy_contents(const Buffer& buffer);

}  // namespace tegula::cli
