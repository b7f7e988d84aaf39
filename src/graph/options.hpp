#pragma once

namespace tegula::graph {

struct Options {
  bool fuse = true;     // otherwise each op of the core is a kernel of its own
  bool rewrite = true;  // whether anything may be computed by another formula than the graph's
  bool winograd = true;
  bool tune = false;
};

}  // namespace tegula::graph
