#pragma once

#include <map>
#include <string>

#include "frontends/onnx/import.hpp"
#include "graph/ir/graph.hpp"
#include "graph/passes/options.hpp"
#include "tegula/graph.hpp"

namespace tegula::api {

using Layouts = std::map<std::string, TensorLayout>;

// `layouts` has those that the graph's inputs and outputs were imported with.
CompiledPartition compile(onnx::Imported imported, const Device& device, const graph::Options& options,
                          const Layouts& layouts = {});

}  // namespace tegula::api
