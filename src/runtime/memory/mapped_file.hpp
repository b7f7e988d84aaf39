#pragma once

// Parts of files as buffers. Only the pages that are read take memory, and processes share them.

#include <filesystem>

#include "runtime/memory/buffer.hpp"

namespace tegula::runtime {

// Read-only and row-major. The file must hold all the elements, of which there is at least one.
Buffer map_file(const std::filesystem::path& path, uint64_t offset, Shape shape, DType type);
bool is_mapped(const Buffer& buffer);
// Gives the system back the pages of a mapped buffer that have been read so far. They come again when they are needed.
void release_pages(const Buffer& buffer);

}  // namespace tegula::runtime
