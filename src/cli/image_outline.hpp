#pragma once

// A walk over an image file's parts, before it is decoded. The decoder reads no EXIF, and lets much damage pass.

#include <cstdint>
#include <string_view>

#include "io.hpp"

namespace tegula::cli {

inline constexpr std::string_view jpeg_signature = "\xff\xd8\xff";
inline constexpr std::string_view png_signature = "\x89PNG\r\n\x1a\n";

struct ImageOutline {
  std::int64_t width = 0;
  std::int64_t height = 0;
  int orientation = 1;  // EXIF's, from 1 to 8
};

// The bytes start with one of the signatures. Rejects the file unless its parts are whole.
ImageOutline outline_of(std::string_view bytes, const InputFile& file);

}  // namespace tegula::cli
