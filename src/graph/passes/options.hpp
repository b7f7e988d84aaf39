#pragma once

#include "tegula/types.hpp"

namespace tegula::graph {

struct Options {
  bool fuse = true;     // otherwise each op of the core is a kernel of its own
  bool rewrite = true;  // whether anything may be computed by another formula than the graph's
  bool winograd = true;
  bool tune = false;
  bool expects_new_shapes = true;  // otherwise the first call compiles only what it needs itself
  bool copy_constants = false;     // whether the plan must refer to none of the graph's own buffers
  DType dtype = f32;               // in which f32 weights and activations are kept
};

}  // namespace tegula::graph
