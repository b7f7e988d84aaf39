#pragma once

// What a Dim is made of, for the algebra and for what turns one into code.

#include "graph/ir/dim.hpp"

namespace tegula::graph {

// Each slice of a symbolic extent mentions that extent several times, so written out as a tree a Dim can be
// exponentially large. Equal atoms are therefore one object, and nothing visits one twice.
struct Dim::Atom {
  enum class Kind : std::uint8_t { symbol, quotient, min, max, broadcast };

  Kind kind;
  Dims operands;  // sorted, but for a quotient's
  Bounds bounds;
  double estimate;
  size_t index = 0;  // of a symbol
  std::string name = {};
  int depth = 0;
};

// The constant is one more term, with no factors.
std::vector<Dim::Term> terms_of(const Dim& dim);

}  // namespace tegula::graph
