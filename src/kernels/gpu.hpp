#pragma once

// Schedules for a GPU. Tiles are the largest that still give each multiprocessor one. gpu.cpp also defines `on_gpu` for
// the families that share its search.

#include "kernels/attention/attention.hpp"

namespace tegula::kernels {

// `scores` is their shape. Nothing if a query or a value is too long for a thread's registers.
std::optional<AttentionSchedule> gpu_attention(const Shape& scores, std::int64_t depth, std::int64_t width, DType type,
                                               const Target& target);

}  // namespace tegula::kernels
