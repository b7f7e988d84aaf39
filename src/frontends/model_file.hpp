#pragma once

// Model files, as the rest of Tegula sees them: graphs, with no word of the file's format.
//
// A missing, damaged or inconsistent model is an ErrorKind::file that names the file and the node. Everything that a
// valid model needs and Tegula lacks is listed in one ErrorKind::unsupported.

#include <functional>
#include <span>

#include "frontends/file_options.hpp"
#include "graph/ir/program.hpp"
#include "tegula/tools.hpp"

namespace tegula::frontends {

struct ImportedModel {
  graph::Graph graph;
  // Set if shapes depend on data. The graph then has the inputs and no outputs.
  std::optional<graph::host::Program> program = {};
};

ImportedModel import_file(const std::string& path, const FileOptions& options = {});
// Weights in external files are refused, as there is no folder to find them in.
ImportedModel import_bytes(std::span<const std::byte> bytes, const FileOptions& options = {});

// Lets the caller fix extents of the inputs first, which then fold as the file's own do. What depends on data is
// unsupported here.
graph::Graph import_with_shapes(const std::string& path, const std::vector<CustomOp>& custom_ops,
                                const std::function<void(std::vector<TensorInfo>& inputs)>& fix_extents);

std::vector<detail::FileNode> list_nodes(const std::string& path);

}  // namespace tegula::frontends
