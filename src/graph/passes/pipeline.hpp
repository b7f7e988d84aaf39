#pragma once

#include <span>
#include <string_view>

#include "graph/ir/rewriter.hpp"
#include "graph/passes/options.hpp"
#include "tegula/target.hpp"

namespace tegula::graph {

struct Pass {
  std::string_view name;
  Value (*rule)(Builder&, Value);
  bool (*is_wanted)(const Options&, DeviceKind);
};

// In the order in which they run. One may come twice.
std::span<const Pass> pipeline();

// TEGULA_DUMP_IR prints the graph afterwards, and TEGULA_VERIFY checks it.
void run_pass(Graph& graph, const Pass& pass);
// Afterwards the graph has no composite op.
void run_pipeline(Graph& graph, const Options& options, DeviceKind device);

}  // namespace tegula::graph
