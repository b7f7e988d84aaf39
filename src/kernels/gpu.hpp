#pragma once

// The products' schedules for a GPU. Tiles are the largest that still give each multiprocessor one.

#include "kernels/attention/attention.hpp"
#include "kernels/scratchpad.hpp"

namespace tegula::kernels {

// Each takes the axes of the result, and the type of the operands.
MatmulSchedule gpu_matmul(const Axes& result, const RowAxis& depth, DType type, const Target& target);
ConvolutionSchedule gpu_convolution(const Axes& result, const Convolution& convolution, DType type,
                                    const Target& target);
// `scores` is their shape. Nothing if a query or a value is too long for a thread's registers.
std::optional<AttentionSchedule> gpu_attention(const Shape& scores, std::int64_t depth, std::int64_t width, DType type,
                                               const Target& target);

}  // namespace tegula::kernels
