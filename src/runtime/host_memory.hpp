#pragma once

#include <cstddef>
#include <memory>

namespace tegula::runtime {

// Uninitialised, and aligned to a cache line at least. Null if there is no room.
std::shared_ptr<void> allocate_host(size_t bytes);

}  // namespace tegula::runtime
