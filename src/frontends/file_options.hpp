#pragma once

#include <map>
#include <string>
#include <vector>

#include "tegula/custom.hpp"
#include "tegula/graph.hpp"

namespace tegula::frontends {

struct FileOptions {
  std::vector<CustomOp> custom_ops = {};
  std::vector<std::string> outputs = {};            // any values of the file, in place of its own outputs
  std::map<std::string, TensorInfo> replaced = {};  // values whose readers take a new input instead
};

}  // namespace tegula::frontends
