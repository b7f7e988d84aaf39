#pragma once

#include <map>
#include <string>

#include "graph/ir/program.hpp"
#include "graph/passes/options.hpp"
#include "tegula/graph.hpp"

namespace tegula::api {

using Layouts = std::map<std::string, TensorLayout>;

// `layouts` has those that the graph's inputs and outputs were imported with.
CompiledPartition compile(graph::Graph graph, const Device& device, const graph::Options& options,
                          const Layouts& layouts = {});

// `inputs` is a graph with the model's inputs, and no outputs.
CompiledPartition compile(graph::host::Program program, graph::Graph inputs, const Device& device,
                          const graph::Options& options);

}  // namespace tegula::api
