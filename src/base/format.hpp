#pragma once

// Tiles as text, and the formats that kernels print with.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.hpp"
#include "base/error.hpp"

namespace tegula {

// A tile on the host.
struct TileValue {
  DType dtype = i64;
  Shape shape = {};
  std::vector<Word> elements = {0};  // in row-major order
};

// Nested brackets, as NumPy has them, on one line. `spec` is what follows the colon in std::format.
std::string tile_text(const TileValue& tile, std::string_view spec = {});

// Throws a trace error if a hole has no value, or its spec does not suit the value's type.
std::string format_tiles(std::string_view format, std::span<const TileValue> values, Location location = {});

}  // namespace tegula
