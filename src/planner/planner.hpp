#pragma once

#include "plan/constant_pool.hpp"
#include "plan/kernel_library.hpp"

namespace tegula::graph {

// Runs the graph passes, fuses, lays out, computes what is constant and packs the weights. Each original is freed once
// it has been packed, and so is each packed copy that the pool already has.
Plan make_plan(Graph graph, KernelLibrary& kernels, const Options& options, ConstantPool* pool = nullptr);

}  // namespace tegula::graph
