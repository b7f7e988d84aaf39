#pragma once

// The graph IR: ops on tensors whose extents may be symbolic. ops.def lists them, graph::Builder makes them, and
// graph/passes rewrites them.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/ir/attributes.hpp"

namespace tegula::graph {

enum class Op : std::uint8_t {
#define TEGULA_GRAPH_OP(name, ...) name,
#include "graph/ir/ops.def"
};

enum class OpKind : std::uint8_t {
  source,      // its elements are there before the run
  row_wise,    // it fuses with its neighbours, into a row-wise kernel or an anchor's epilogue
  view,        // another layout of its operand's elements
  standalone,  // a step of its own
  composite,   // a named op that passes can recognise. The pipeline replaces it, at last by its decomposition
  anchor,      // a family of kernels runs it
};

struct OpInfo {
  static constexpr int any = -1;

  std::string_view name;
  OpKind kind;
  int operands;
  Attributes (*blank)();
};

// In the order of Op.
std::span<const OpInfo> op_table();
inline const OpInfo& info(Op op) { return op_table()[static_cast<size_t>(op)]; }
Op op_of(const kernels::Family& family);

struct Node;
using Value = const Node*;
using Values = std::vector<Value>;

// An op and its one result.
struct Node {
  Op op{};
  DType dtype = f32;
  Dims shape = {};
  Values operands = {};
  Attributes attributes = {};

  size_t id = 0;                          // its place in Graph::nodes
  bool is_constant = false;               // depends on no input, nor on any input's shape
  std::vector<std::string> origins = {};  // the file's nodes that it came from
  bool allows_tf32 = false;               // whether a GPU may round its f32 factors to TF32

  // The attributes, whose type ops.def gives.
  template <class Own>
  const Own& as() const {
    return std::get<Own>(attributes);
  }
  // Of a `known` op.
  const Dims& elements() const { return as<attr::Known>().elements; }
  size_t rank() const { return shape.size(); }
  OpKind kind() const { return info(op).kind; }
  bool is_view() const { return kind() == OpKind::view; }
  bool is_anchor() const { return kind() == OpKind::anchor; }
  kernels::Traits traits() const;
  // Whether it is this element-wise op.
  bool is(ir::Opcode code) const;
};

// How a convolution or a pool moves along one spatial axis. Result i reads the elements i * stride - pad + k * dilation
// for k below `size`; those outside the operand, on either side, are left out.
struct WindowAxis {
  Dim size = 1;  // only graph/ops/im2col.hpp takes one that varies
  int64_t stride = 1;
  int64_t dilation = 1;
  Dim pad = 0;
  Dim extent = 0;  // of the result

  // How many elements of the operand one window spans.
  Dim span() const { return (size - 1) * dilation + 1; }
  int64_t fixed_size() const { return size.constant().value(); }
};

// `extents` are the result's spatial ones.
std::vector<WindowAxis> axes_of(const attr::Window& window, std::span<const Dim> extents);

// What could not be proved of the shapes, and so is checked once they are known.
struct Guard {
  Dim holds;
  std::string message;
};

struct NamedValue {
  std::string name;
  Value value;
  bool any_order = false;  // of an output: the plan chooses how its axes lie in memory
  Dims strides = {};       // of an output that is not row-major either
};

struct Graph {
  std::vector<std::unique_ptr<Node>> nodes;  // each after its operands; not all need be used
  std::vector<NamedValue> inputs;            // each extent is a constant or a symbol
  std::vector<NamedValue> outputs;           // any values: inputs, constants and repeats too
  std::vector<std::string> symbols;
  std::vector<Guard> guards;

  // Gives the node its id, and works out whether it is constant.
  Node* append(std::unique_ptr<Node> node);
};

// What a chain of views is a view of.
Value root_of(Value value);
inline Value unbroadcast(Value value) { return value->op == Op::broadcast ? value->operands[0] : value; }
// The one value that all the elements have, if that is plain and does not depend on shapes.
std::optional<Word> uniform_value(Value value);
// The same as a number.
std::optional<double> uniform_number(Value value);

}  // namespace tegula::graph
