#pragma once

// All that an operator's function sees of the file.

#include <array>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "frontends/onnx/graph_break.hpp"
#include "frontends/onnx/source.hpp"
#include "graph/ops/tensor.hpp"

namespace tegula::onnx {

using graph::Dim;
using graph::Dims;
using graph::Reduction;
using graph::ops::anchor;
using graph::ops::concatenate;
using graph::ops::elementwise;
using graph::ops::Integers;
using graph::ops::iterate;
using graph::ops::Operand;
using graph::ops::Tensor;
using graph::ops::Tensors;
using ir::Opcode;

// The values of a node's first outputs. If the node names any more, they are reported as unsupported.
struct Results {
  Results(Tensor tensor) : values{tensor.value()} {}
  Results(graph::Value value) : values{value} {}
  Results(graph::Values all) : values(std::move(all)) {}

  graph::Values values;
};

// An element of a list of floats.
struct Real {
  Tensor value;  // a scalar
  std::optional<double> constant;
};

// A condition: a number of a list of axes, which may count from the last, stands for this one.
inline Dim names_axis(const Dim& listed, int64_t axis, int64_t rank) {
  return maximum(equal(listed, axis), equal(listed, axis - rank));
}

// Errors need not name the node. An unsupported one names the feature: "Resize in cubic mode".
class Node {
 public:
  // Changes a value that a subgraph takes from around it.
  using Capture = std::function<graph::Value(graph::Value)>;
  // With a Capture it imports a region's body, and hands the node over if that has a gap.
  using ImportSubgraph =
      std::function<graph::Values(const GraphSource&, const graph::Values& arguments, const Capture&)>;
  // Gives what an earlier segment has left under this name, or null.
  using Recall = std::function<graph::Value(const std::string&)>;

  // `inputs` has a null for each that is left out.
  Node(const NodeSource& source, graph::Values inputs, int64_t version, graph::Builder& builder,
       ImportSubgraph import_subgraph, const Recall& recall);

  graph::Builder& graph;
  const int64_t opset;

  // ---- Inputs and outputs

  Tensor input(size_t index);
  std::optional<Tensor> optional_input(size_t index);
  std::vector<Tensor> inputs();
  // An input of one element, with rank 0.
  Tensor scalar_input(size_t index);
  size_t input_count() const { return inputs_.size(); }
  size_t output_count() const { return source_.outputs.size(); }
  // Throws if the node has an input that its operator never asked for.
  void check_inputs_read() const;

  // ---- Lists of numbers, which are attributes in older opsets and inputs in newer ones. If one depends on data, the
  // operator's function is abandoned, and called again in the next segment.

  // They may be symbolic. `reading` says what data may hold.
  std::optional<Dims> optional_dims(size_t index, std::string_view name, Reading reading = Reading::counts);
  Dims dims(size_t index, std::string_view name, Reading reading = Reading::counts);
  // Of a tensor of this rank. Where data gives them, they come in ascending order, as by `choose_those`.
  std::optional<Integers> optional_axes(size_t index, std::string_view name, size_t rank);
  Integers axes(size_t index, std::string_view name, size_t rank);
  std::vector<Real> reals(size_t index, std::string_view name);
  // The axes counted from the first. Throws if one is out of range or repeated.
  std::set<size_t> distinct_axes(const Integers& axes, size_t rank) const;

  // ---- What the operator has computed itself, likewise. Each `name` differs from the node's others.

  // The one element of each tensor, as an integer that must not be negative. They may be symbolic.
  Dims counts(const Tensors& tensors, std::string_view name);
  Dim count(Tensor tensor, std::string_view name) { return counts({tensor}, name).front(); }
  // As a constant. If it varies, the node is imported once for each of the cases, one of which it is sure to be.
  int64_t choose(const Dim& number, Integers cases, std::string_view name);
  // The same for a number that is required to lie from 0 to `most`.
  int64_t choose_up_to(const Dim& number, int64_t most, std::string_view name);
  // The same for the places of those conditions that hold, of which there may be sure to be so many.
  Integers choose_those(const Dims& conditions, std::string_view name, std::optional<size_t> count = {});
  // Symbols for extents whose formulas, of numbers that were read, are too long to carry through what follows.
  Dims as_symbols(const std::function<Dims()>& formulas, std::string_view name);
  // The same tensor. If a `count` follows, it is not computed a second time.
  Tensor kept(Tensor tensor, std::string_view name);
  // Leaves the whole node to the host: see program/host_operators.hpp. `feature` is as for an unsupported error.
  [[noreturn]] static void hand_over(std::string feature) { throw GraphBreak{std::move(feature)}; }

  // ---- Attributes

  bool has(std::string_view name) const { return source_.attributes.contains(name); }
  template <class T>
  const T& attribute(std::string_view name) const {
    if (const T* value = std::get_if<T>(&find(name))) return *value;
    fail(ErrorKind::file, "the attribute '{}' must be {}", name, kind_names.at(index_of<T>(Attribute())));
  }
  template <class T>
  T attribute(std::string_view name, const T& otherwise) const {
    return has(name) ? attribute<T>(name) : otherwise;
  }
  int64_t integer(std::string_view name, int64_t otherwise) const { return attribute(name, otherwise); }
  bool flag(std::string_view name, bool otherwise = false) const;
  double real(std::string_view name, float otherwise) const { return attribute(name, otherwise); }
  // A text that must be one of these. The first is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  // Builds a subgraph that has no inputs, and gives its outputs.
  graph::Values subgraph(std::string_view name) const;
  const GraphSource& subgraph_source(std::string_view name) const {
    return *attribute<std::shared_ptr<const GraphSource>>(name);
  }
  // The same inside a loop of the graph, which `capture` is told of all that it takes from outside.
  graph::Values body(std::string_view name, const graph::Values& arguments, const Capture& capture) const;

  // ---- Sources

  Tensor wrap(graph::Value value) const { return {graph, value}; }
  // An i64 scalar.
  Tensor index(const Dim& value) const { return wrap(graph.known({value}, {})); }
  Tensor iota(const Dim& count) const { return wrap(graph.iota(count)); }

 private:
  static constexpr std::array<std::string_view, std::variant_size_v<Attribute>> kind_names = {
      "",        "an integer",       "a float", "a string", "a tensor", "a list of integers", "a list of floats",
      "a graph", "a list of strings"};
  template <class T, class... Kinds>
  static size_t index_of(const std::variant<Kinds...>& /*kinds*/) {
    return std::variant<std::type_identity<Kinds>...>(std::type_identity<T>()).index();
  }
  const Attribute& find(std::string_view name) const;
  // Nothing if it is left out.
  std::optional<Tensor> list_input(size_t index, std::string_view name, bool of_floats);
  std::string own_key(std::string_view name) const;
  [[noreturn]] void ask(Tensor tensor, Question question);

  const NodeSource& source_;
  graph::Values inputs_;
  size_t inputs_read_ = 0;  // one more than the highest index asked for
  ImportSubgraph import_subgraph_;
  const Recall& recall_;
  std::map<std::string, graph::Value> kept_;
};

// Throws a file error unless the condition holds.
template <class... Values>
void expect(bool holds, fmt::format_string<Values...> format, Values&&... values) {
  if (!holds) fail(ErrorKind::file, format, std::forward<Values>(values)...);
}

}  // namespace tegula::onnx
