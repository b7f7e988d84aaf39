#pragma once

// What is known of a program's values before it runs.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/program.hpp"

namespace tegula::onnx {

namespace host = graph::host;

struct TensorType {
  // An extent is *open* if no formula gives it: it differs by branch, by iteration or by item.
  using Extents = std::vector<std::optional<graph::Dim>>;

  DType dtype = f32;
  Extents extents = {};

  size_t rank() const { return extents.size(); }
  // If none is open.
  graph::Dims shape() const;

  bool operator==(const TensorType&) const = default;
};

struct Type {
  // All that the tensor, or an item of the sequence, can be. No two have the same element type and rank, so there are
  // only a few. An empty sequence has none.
  std::vector<TensorType> cases = {};
  bool is_sequence = false;

  static Type tensor(DType dtype, const graph::Dims& shape) { return {{{dtype, {shape.begin(), shape.end()}}}}; }

  // A graph can take only a tensor with one case.
  bool is_ranked() const { return !is_sequence && cases.size() == 1; }
  bool has_several_ranks() const { return !is_sequence && cases.size() > 1; }
  // Of a tensor that no run can make.
  bool is_impossible() const { return !is_sequence && cases.empty(); }
  TensorType& ranked() { return cases.at(0); }
  const TensorType& ranked() const { return cases.at(0); }
  // Of a sequence of this tensor alone, and of an item of this sequence.
  Type as_sequence() const { return {cases, true}; }
  Type item() const { return {cases, false}; }
  // With every extent open that mentions this symbol or a later one.
  Type opened_from(size_t symbol) const;
  // With a new axis of this extent. It leaves out the cases that cannot have it.
  Type with_axis(int64_t axis, const std::optional<graph::Dim>& extent) const;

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

  bool operator==(const Held&) const = default;
};
using Helds = std::vector<Held>;

// What is live at some point of a graph, by name. No tensor with one case has an open extent.
using Frame = std::map<std::string, Held, std::less<>>;

}  // namespace tegula::onnx
