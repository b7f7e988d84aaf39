#pragma once

#include <cstdint>

#include "tegula/tegula.hpp"

namespace tegula::kernels {

// `argmax` gives the i64 index of the first maximum.
enum class Reduction : std::uint8_t { sum, product, max, min, argmax };

// The scalar that changes no result. For `argmax`, that of `max`.
Tile identity_of(Reduction reduction, DType type);
// Joins two partial results, element by element. Not for `argmax`.
Tile combine(Reduction reduction, const Tile& a, const Tile& b);
// What a reduction is kept in meanwhile. A sum needs the precision, and a maximum would round at every step for
// nothing.
inline DType partial_type(DType type) { return type == f16 || type == bf16 ? f32 : type; }
// The scalar of this type that a Word holds.
Tile literal(std::int64_t word, DType type);

}  // namespace tegula::kernels
