#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tegula/kernel.hpp"

namespace tegula::graph {

// A user's operator. Nodes that point to the same one share their code.
struct Custom {
  std::string name;
  std::function<Tile(const std::vector<Tile>&)> on_tiles = {};  // if it is element-wise
  std::optional<Kernel> kernel = {};  // else: a row-major view for each operand, and then for each result
};

}  // namespace tegula::graph
