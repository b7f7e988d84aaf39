#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "graph/graph.hpp"

namespace tegula::onnx {

// A missing, damaged or inconsistent model is an ErrorKind::file that names the file and the node. Everything that a
// valid model needs and Tegula lacks is listed in one ErrorKind::unsupported.
graph::Graph import_file(const std::string& path);
// Weights in external files are refused, as there is no folder to find them in.
graph::Graph import_bytes(std::span<const std::byte> bytes);

}  // namespace tegula::onnx
