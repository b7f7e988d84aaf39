#pragma once

// How a template's tiles are visited: by tasks of their own, or in turn inside one task of a nest.

#include <functional>
#include <vector>

#include "tegula/tegula.hpp"

namespace tegula::kernels {

using At = std::vector<Tile>;
using Visit = std::function<void(At)>;
// Traces the visit of each point of a grid, whose last axis moves fastest.
using Loops = std::function<void(const At& grid, const Visit& visit)>;

void as_tasks(const At& grid, const Visit& visit);
void in_turn(const At& grid, const Visit& visit);
// In turn, over one of `parts` equal shares of the last axis.
Loops share_in_turn(const Tile& part, const Tile& parts);

// How many tiles of this size cover the extent.
inline Tile tiles_over(const Tile& extent, std::int64_t size) { return (extent + (size - 1)) / size; }

}  // namespace tegula::kernels
