#pragma once

#include "frontends/onnx/node.hpp"

// One function an operator, under the name that ONNX gives it.
namespace tegula::onnx::operators {

#define TEGULA_OPERATOR(name, attributes) Results name(Node& node);
#define TEGULA_MICROSOFT_OPERATOR(name, attributes) \
  namespace microsoft {                             \
  Results name(Node& node);                         \
  }
#define TEGULA_OWN_OPERATOR(name, attributes) \
  namespace own {                             \
  Results name(Node& node);                   \
  }
#include "frontends/onnx/operators.def"

}  // namespace tegula::onnx::operators
