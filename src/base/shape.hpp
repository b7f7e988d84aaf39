#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "tegula/types.hpp"

namespace tegula {

inline constexpr int max_rank = 8;

// Throws if the product overflows.
std::int64_t element_count(std::span<const std::int64_t> shape);
Shape row_major_strides(std::span<const std::int64_t> shape);
// "[64, 32]"
std::string shape_text(std::span<const std::int64_t> shape);
// Steps `index` to the next position in row-major order. Returns false, with all zeros, after the last.
bool next_index(Shape& index, std::span<const std::int64_t> shape);

// NumPy's rule. Nothing if the shapes do not go together.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);

// For a >= 0 and b > 0.
constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

}  // namespace tegula
