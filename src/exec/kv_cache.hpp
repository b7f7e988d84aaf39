#pragma once

// The memory of outputs that grow from run to run, such as a key-value cache.

#include <optional>

#include "tegula/buffer.hpp"

namespace tegula::graph {

// A read-only buffer of this shape, with spare capacity along the axis. Its elements are unspecified.
Buffer with_spare_capacity(const Shape& shape, DType type, size_t axis);
// The same, but it starts with `past` itself if that came from here, has the capacity, and nothing longer that shares
// its memory is still alive.
Buffer grown(const Buffer& past, const Shape& shape, size_t axis);

// The extent along the axis of the row-major buffer that this one is the start of, if there is one.
std::optional<int64_t> capacity_of(const Buffer& buffer, size_t axis);
// Whether the elements of `past` are the first ones of `whole`.
bool starts_with(const Buffer& whole, const Buffer& past);

}  // namespace tegula::graph
