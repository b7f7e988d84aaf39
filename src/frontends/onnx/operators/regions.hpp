#pragma once

#include "frontends/onnx/node.hpp"

namespace tegula::onnx::operators {

// An If whose condition is computed from data.
Results if_as_regions(Node& node);

}  // namespace tegula::onnx::operators
