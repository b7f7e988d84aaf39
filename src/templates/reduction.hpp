#pragma once

#include <cstdint>

#include "tegula/tegula.hpp"

namespace tegula::templates {

// `argmax` gives the i64 index of the first maximum.
enum class Reduction : std::uint8_t { sum, product, max, min, argmax };

// The scalar that changes no result. For `argmax`, that of `max`.
Tile identity_of(Reduction reduction, DType type);
// Joins two partial results, element by element. Not for `argmax`.
Tile combine(Reduction reduction, const Tile& a, const Tile& b);
// What partial results are kept in: f32 for sums and products of 16-bit floats.
DType partial_type(Reduction reduction, DType type);
// The scalar of this type that a Word holds.
Tile literal(std::int64_t word, DType type);

}  // namespace tegula::templates
