#pragma once

// Winograd's transforms along one axis, between m results, m + 2 inputs and m + 2 points. m is 2 or 4.

#include <functional>
#include <vector>

#include "tegula/tegula.hpp"

namespace tegula::kernels {

// The channels that are transformed at once: a cache line.
inline constexpr std::int64_t transformed_channels = 16;

inline constexpr std::int64_t winograd_taps = 9;

using Line = std::vector<Tile>;

Line line_of(std::int64_t count, const std::function<Tile(std::int64_t)>& element);
Line transformed_inputs(const Line& d);
Line transformed_sums(const Line& m);
// The transpose of that, for m = 4.
Line transformed_gradients(const Line& g);
// [(m + 2)^2, 9]: takes a filter's taps to its points, along both axes.
std::vector<float> winograd_filter_matrix(std::int64_t side);

}  // namespace tegula::kernels
