#pragma once

#include <cstdint>

#include "tegula/target.hpp"
#include "tegula/tile.hpp"

namespace tegula {

// What a simulated device counts. Other devices count nothing, and give 0.
enum class Counter : std::uint8_t {
  cycles,        // modelled
  instructions,  // ops issued, of every kind
  scalar_ops,
  vector_bytes,   // of the results that the vector unit computed
  multiply_adds,  // on the matrix unit
  bytes_read,     // in one memory space, by ops and by copies
  bytes_written,
  cache_misses,
};

// The count so far on the task's core, as an i64 scalar. The difference of two measures the ops between them. Only
// bytes_read and bytes_written take a space.
TEGULA_API Tile counter(Counter which, Space space = Space::global, detail::Where where = detail::Where::current());

}  // namespace tegula
