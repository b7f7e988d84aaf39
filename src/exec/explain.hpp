#pragma once

#include <string>
#include <vector>

#include "exec/variants.hpp"

namespace tegula::graph {

struct Explained {
  std::string name;
  std::vector<std::string> nodes;
  std::string schedule;
  std::vector<std::string> declined;
  double predicted_ms;
  std::vector<Trial> trials;
};

// The file's nodes that these steps of the chain compute.
std::vector<std::string> nodes_of(const Chain& chain, std::span<const size_t> steps);
// The kernels that a run with these symbols launches.
std::vector<Explained> explain(const Plan& plan, const Variants& variants, const Shape& symbols);

}  // namespace tegula::graph
