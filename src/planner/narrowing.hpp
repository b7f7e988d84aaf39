#pragma once

#include "plan/plan.hpp"

namespace tegula::graph {

// Keeps the f32 operands of products in a 16-bit type, and the activations that follow from their results. Kernels
// still compute in f32. Inputs and outputs keep their types, and so do masks and positions, which no product has
// touched. On a cpu only what makes it faster is narrowed.
void narrow(std::vector<Step>& steps, DType type, const Device& device);

// The reverse, for a graph of 16-bit floats on a cpu that cannot multiply them: its activations are kept in f32, since
// every kernel would round them, and every tile of the next widen them again.
void widen_activations(const std::vector<Step>& steps, const Target& target);

}  // namespace tegula::graph
