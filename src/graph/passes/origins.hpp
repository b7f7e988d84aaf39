#pragma once

#include <algorithm>

#include "graph/ir/builder.hpp"

namespace tegula::graph {

// What is built next takes the place of all these nodes, and so comes from all their places in the file.
inline void adopt_origins(Builder& builder, Values replaced) {
  std::ranges::sort(replaced, {}, &Node::id);
  std::vector<std::string> origins;
  for (const Value node : replaced)
    for (const std::string& origin : node->origins)
      if (std::ranges::count(origins, origin) == 0) origins.push_back(origin);
  builder.set_origins(std::move(origins));
}

}  // namespace tegula::graph
