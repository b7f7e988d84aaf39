#pragma once

#include <map>
#include <string>

#include "exec/segmented_model.hpp"
#include "graph/ir/graph.hpp"
#include "graph/passes/options.hpp"
#include "tegula/graph.hpp"

namespace tegula::api {

using Layouts = std::map<std::string, TensorLayout>;

// `layouts` has those that the graph's inputs and outputs were imported with.
CompiledPartition compile(graph::Graph graph, const Device& device, const graph::Options& options,
                          const Layouts& layouts = {});

using MakeSegmentedModel = std::function<std::unique_ptr<graph::SegmentedModel>(graph::SegmentedModel::Compile)>;

// `inputs` is a graph with the model's inputs, and no outputs.
CompiledPartition compile_in_segments(const graph::Graph& inputs, const Device& device, const graph::Options& options,
                                      const MakeSegmentedModel& make);

}  // namespace tegula::api
