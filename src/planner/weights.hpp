#pragma once

// Puts constant weights, once, into the form that an anchor's template reads.

#include "plan/kernel_library.hpp"

namespace tegula::graph {

Tensor constant_tensor(Buffer data, Layout layout);
// Copies between f32 and a 16-bit float.
Step cast_step(const Tensor& from, const Tensor& to);
Tensor packed_weights(const Tensor& weights, const Device& device);
// The same f32 numbers in the first of these 16-bit types that holds them all exactly, or else as they are.
Tensor without_spare_bits(const Tensor& weights, std::initializer_list<DType> types, int threads);
// Each rounded to a 16-bit float, in a list.
Buffer narrowed(std::span<const float> values, DType type, int threads);

// What Convolution::winograd should be.
int64_t winograd_for(Value anchor, const kernels::Convolution& convolution, const Target& target);
Tensor winograd_weights(const Tensor& weights, const kernels::Convolution& convolution, KernelLibrary& kernels);
// The same in each run, from dense filters of [panels, 9 * inputs, columns]: a step, and its result.
std::pair<Step, Tensor> winograd_step(const Tensor& panels, const kernels::Convolution& convolution);

}  // namespace tegula::graph
