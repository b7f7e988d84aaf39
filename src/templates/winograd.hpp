#pragma once

// Winograd's minimal filtering, for 3 x 3 convolutions with unit strides. A patch of m x m results takes (m + 2)^2
// multiplications for each pair of channels, and not 9 m^2.

#include <vector>

#include "templates/convolution.hpp"
#include "templates/winograd_points.hpp"

namespace tegula::templates {

// The m that the cost model expects to beat the direct method on a result of this shape, or 0.
std::int64_t choose_winograd(const Convolution& convolution, const Shape& result, const Target& target,
                             bool weights_vary);

// The transformed weights are [panels, (m + 2)^2 * inputs, columns]: for each panel of `columns` outputs, the filter
// matrix times the taps, [9, inputs * columns]. Zeros fill the last panel.
std::int64_t winograd_columns(const Convolution& convolution);

// As their namesakes in convolution.hpp.
std::vector<ConvolutionSchedule> winograd_schedules(const ConvolutionProblem& problem);
Work winograd_work(const ConvolutionProblem& problem, const ConvolutionSchedule& schedule, const Target& target);
void winograd(const View& x, const View& weights, const View& result, const std::array<Tile, 2>& pad,
              const Convolution& convolution, const ConvolutionSchedule& schedule, const Loops& loops,
              const Epilogue& finish);

}  // namespace tegula::templates
