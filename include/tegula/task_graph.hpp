#pragma once

#include <memory>
#include <string>

#include "tegula/export.hpp"

namespace tegula {

namespace runtime {
class Recording;
}

// Records what any thread submits to any queue while this object lives, and the transfers that the runtime adds.
class TEGULA_API TaskGraph {
 public:
  TaskGraph();

  // The graph so far, in Graphviz's DOT language. An edge leads to work that must wait for the data of other work.
  std::string dot() const;

 private:
  std::shared_ptr<runtime::Recording> recording_;
};

}  // namespace tegula
