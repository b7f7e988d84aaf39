#pragma once

// What a library's function takes.

#include <string>
#include <vector>

#include "backends/cpu/standalone/standalone.hpp"
#include "plan/box.hpp"
#include "tegula/aot.hpp"

namespace tegula::aot {

using graph::Box;
using graph::Dim;
using graph::Dims;
using graph::Range;

struct Interface {
  using Kind = cpu::Standalone::Parameter::Kind;

  struct Parameter {
    std::string name;
    Kind kind{};
    DType dtype = f32;
    Dims shape = {};
  };

  std::string name;
  int threads = 1;
  std::vector<Parameter> parameters = {};  // an extent for each symbol follows them
  std::vector<std::string> symbols = {};
  std::vector<Range> ranges = {};
};

using GivenExtents = std::map<std::string, ExtentRange>;

// Gives each open extent the value that `shapes` fixes for it, or else a name. Returns what was given for each name.
GivenExtents apply_shapes(std::vector<TensorInfo>& tensors, const LibraryOptions& options);
// Those of the interface's symbols. Throws if one has none.
std::vector<Range> ranges_of(const Interface& interface, const GivenExtents& given);

}  // namespace tegula::aot
