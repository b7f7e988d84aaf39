#pragma once

#include "graph/plan.hpp"

namespace tegula::graph {

// Keeps the f32 operands of products in a 16-bit type, and the activations that follow from their results. Kernels
// still compute in f32. Inputs and outputs keep their types, and so do masks and positions, which no product has
// touched. On a cpu only what makes it faster is narrowed.
void narrow(std::vector<Step>& steps, DType type, const Device& device);

}  // namespace tegula::graph
