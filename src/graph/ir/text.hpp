#pragma once

// The graph IR's text form, `.graph`. It is internal, and may change in any release. docs/internals/graph-ir.md
// describes it.

#include <array>
#include <string>
#include <string_view>

#include "graph/ir/graph.hpp"

namespace tegula::graph {

// In the order of Reduction, and of Dim::Atom::Kind.
inline constexpr std::array<std::string_view, 5> reduction_names = {"sum", "product", "max", "min", "argmax"};
inline constexpr std::array<std::string_view, 5> formula_names = {"", "floor_div", "min", "max", "broadcast"};

// Leaves out the nodes' origins, the elements of large constants, and the code of custom ops.
std::string print(const Graph& graph);
// Parses and verifies. Passes can run on the result, but it cannot be compiled if the text left anything out.
Graph parse(std::string_view text, const std::string& file);

}  // namespace tegula::graph
