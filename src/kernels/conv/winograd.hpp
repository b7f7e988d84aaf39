#pragma once

// Winograd's minimal filtering, for 3 x 3 convolutions with unit strides. A patch of m x m results takes (m + 2)^2
// multiplications for each pair of channels, and not 9 m^2. winograd_ranges.hpp says which patches it must leave out.

#include <vector>

#include "kernels/conv/convolution.hpp"
#include "kernels/conv/winograd_points.hpp"

namespace tegula::kernels {

// The m that the cost model expects to beat the direct method on a result of this shape, or 0.
std::int64_t choose_winograd(const Convolution& convolution, const Shape& result, const Target& target,
                             bool weights_vary);

// The transformed weights are [panels, planes * inputs, columns]: for each panel of `columns` outputs, the weight
// matrix times the taps, [9, inputs * columns]. Zeros fill the last panel. The planes are the (m + 2)^2 points, and
// then the taps as they are, for the patches that must be computed directly.
std::int64_t winograd_columns(const Convolution& convolution);
inline std::int64_t winograd_points(std::int64_t side) { return (side + 2) * (side + 2); }
inline std::int64_t winograd_planes(std::int64_t side) { return winograd_points(side) + winograd_taps; }
// [planes, 9]
std::vector<float> winograd_weight_matrix(std::int64_t side);

// As their namesakes in convolution.hpp.
std::vector<ConvolutionSchedule> winograd_schedules(const ConvolutionProblem& problem);
Work winograd_work(const ConvolutionProblem& problem, const ConvolutionSchedule& schedule, const Target& target);
void winograd(const View& x, const View& weights, const View& result, const std::array<Tile, 2>& pad,
              const Convolution& convolution, const ConvolutionSchedule& schedule, const Loops& loops,
              const Epilogue& finish);

}  // namespace tegula::kernels
