#pragma once

// Every template's schedule for a device whose cores have a memory of their own, and no cache to hide behind. Tiles are
// as large as fit, once each core has one.

#include <cstdint>
#include <vector>

#include "kernels/conv/convolution.hpp"
#include "kernels/matmul/matmul.hpp"
#include "kernels/reduce/rows.hpp"

namespace tegula::kernels {

// What the tiles of one kernel must fit in, and what they cost.
struct Room {
  Target target;
  std::int64_t bytes = 0;         // of core memory
  DType operand = f32;            // what the template itself loads
  std::int64_t result_bytes = 0;  // for each element of the result's tile: all that the fused ops load, hold and store
};

// Each takes the axes of the result.
using Axes = std::vector<RowAxis>;

MatmulSchedule fit_matmul(const Axes& result, const RowAxis& depth, const Room& room);
ConvolutionSchedule fit_convolution(const Axes& result, const Convolution& convolution, const Room& room);
Shape fit_pool(const Axes& result, const Convolution& window, const Room& room);
Shape fit_gather(const Axes& result, const Room& room);
Shape fit_scan(const Axes& result, const Room& room);
RowSchedule fit_rows(const Axes& space, const Room& room);

}  // namespace tegula::kernels
