#pragma once

// Buffers of which only the pages that are used take memory.

#include <filesystem>

#include "runtime/memory/buffer.hpp"

namespace tegula::runtime {

// Row-major and not initialised. Its memory goes straight back to the system, and is never on huge pages.
Buffer map_pages(Shape shape, DType type);
// Read-only and row-major. The file must hold all the elements, of which there is at least one.
Buffer map_file(const std::filesystem::path& path, uint64_t offset, Shape shape, DType type);
bool is_in_file(const Buffer& buffer);
// Gives the system back the pages of a file's buffer that have been read so far. They come again when they are needed.
void release_pages(const Buffer& buffer);

}  // namespace tegula::runtime
