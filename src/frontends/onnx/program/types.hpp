#pragma once

// What is known of a program's values before it runs.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/program.hpp"

namespace tegula::onnx {

namespace host = graph::host;

struct Type {
  enum class Kind : std::uint8_t {
    tensor,
    empty_sequence,
    sequence,        // whose items all have this type and rank
    mixed_sequence,  // whose items may differ in those
    unknown,
  };
  // An extent is *open* if no formula gives it: it differs by branch, by iteration or by item.
  using Extents = std::vector<std::optional<graph::Dim>>;

  Kind kind = Kind::unknown;
  DType dtype = f32;
  Extents extents = {};

  static Type tensor(DType dtype, const graph::Dims& shape) {
    return {Kind::tensor, dtype, {shape.begin(), shape.end()}};
  }
  static Type seen(const host::Observation& observation);

  bool is_tensor() const { return kind == Kind::tensor; }
  bool is_unknown() const { return kind == Kind::unknown; }
  // Of a tensor with no open extents.
  graph::Dims shape() const;
  // Of a sequence of this tensor alone, and of an item of this sequence.
  Type as_sequence() const;
  Type item() const;
  // With every extent open that mentions this symbol or a later one.
  Type opened_from(size_t symbol) const;

  bool operator==(const Type&) const = default;
};
using Types = std::vector<Type>;

// The narrowest that covers both.
Type join(const Type& a, const Type& b);

// A value between two segments. It is in a register, or else its elements are formulas.
struct Held {
  Type type;
  std::optional<host::Register> place = {};
  graph::Dims elements = {};
  std::string follows = {};  // for an answer to a Question: the value that it lives as long as
};
using Helds = std::vector<Held>;

// What is live at some point of a graph, by name. No type in it is unknown, and no tensor has an open extent.
using Frame = std::map<std::string, Held, std::less<>>;

}  // namespace tegula::onnx
