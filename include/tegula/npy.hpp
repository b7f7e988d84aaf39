#pragma once

// What the library's dumps and the command share of NumPy's .npy format. Internal, like tools.hpp.

#include <array>
#include <string>
#include <string_view>

#include "tegula/types.hpp"

namespace tegula::detail {

inline constexpr std::string_view npy_signature = "\x93NUMPY";
// In DType's order. NumPy has no bf16 of its own, and saves ml_dtypes' as two raw bytes.
inline constexpr std::array<std::string_view, 13> npy_types = {"b1", "i1", "i2", "i4", "i8", "u1", "u2",
                                                               "u4", "u8", "f2", "V2", "f4", "f8"};

// All of a file that comes before its row-major elements.
TEGULA_API std::string npy_header(DType type, const Shape& shape);

}  // namespace tegula::detail
