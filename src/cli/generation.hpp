#pragma once

// Greedy decoding of a language model whose inputs and outputs have the usual names, with a KV cache that grows.

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "tegula/model.hpp"

namespace tegula::cli {

class Generation {
 public:
  // Throws unless the model is such a one. The cache starts empty.
  explicit Generation(const Model& model);

  // Runs the model on these tokens, after all the earlier ones, and gives the likeliest next.
  std::int64_t feed(const std::vector<std::int64_t>& tokens);

 private:
  const Model& model_;
  std::vector<std::pair<std::string, std::string>> caches_;  // each one's input and output
  Tensors inputs_;
  std::int64_t length_ = 0;
};

}  // namespace tegula::cli
