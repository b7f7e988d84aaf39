#pragma once

#include "backends/gpu/drivers/driver.hpp"

namespace tegula::gpu::cuda {

// For the times of one launch's calls.
inline constexpr size_t most_timed = 1 << 16;
inline constexpr int64_t bytes_of_starts = (most_timed + 1) * sizeof(int64_t);

// `host_starts` is so many bytes of pinned memory, if the dialect is timed.
std::unique_ptr<Stream> make_stream(void* context, bool starts_early, std::shared_ptr<void> host_starts);

// As Driver has them.
std::unique_ptr<Capture> capture_on(void* context, void* stream);
void free_what_graphs_kept();

}  // namespace tegula::gpu::cuda
