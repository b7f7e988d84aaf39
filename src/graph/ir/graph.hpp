#pragma once

// The graph IR: a small core of ops on tensors whose extents may be symbolic. graph::Builder makes it.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/custom.hpp"
#include "graph/ir/dim.hpp"
#include "ir/ops.hpp"
#include "kernels/reduce/reduction.hpp"
#include "tegula/buffer.hpp"

namespace tegula::graph {

using kernels::Reduction;

// The comments give the operands, then {Node::numbers}, then <Node::dims>.
enum class Op : std::uint8_t {
  input,     // {its place among the graph's inputs}
  constant,  // Node::data
  known,     // <every element>: a small tensor that depends on shapes at most. A float is held as its Word.
  iota,      // 0, 1, 2... as i64, of rank 1

  elementwise,  // operands of the result's shape; Node::code, unless Node::custom
  reduce,       // x {axes}; Node::reduction. The axes stay, with extent 1.

  reshape,    // x
  transpose,  // x {the operand's axis for each of the result's}
  slice,      // x {steps} <starts>
  broadcast,  // x, of the result's rank; each extent is the result's or 1, though perhaps not provably which

  concatenate,  // parts... {axis}
  // x, y <condition>. Each operand stands for the subgraph that computes it, which runs only if the operand is chosen
  // or something else needs it.
  branch,
  // operands... {which result, of how many}; Node::custom. The results of one call are consecutive nodes.
  custom,

  // Anchors, whose operands are laid out as their templates want them. A product of bytes may give i32.
  matmul,        // a [batch..., M, K], b [batch..., K, N] or [K, N]
  convolution,   // x [N, H, W, C], weights {window, stride and dilation, each a pair, then groups} <pads before>
  pool,          // x [N, H, W, C] {window, stride and dilation} <pads before>; Node::reduction
  gather,        // data [outer, n, inner] or [outer, n], indices; the result is [outer, indices' extents..., inner]
  scan,          // x [outer, n, inner]: inclusive sums along n
  block_scaled,  // a [M, K], then the words, scales and zero points of kernels/matmul/quantised.hpp {bits, block}
};

struct Node;
using Value = const Node*;
using Values = std::vector<Value>;

// An op and its one result.
struct Node {
  Op op{};
  DType dtype = f32;
  Dims shape = {};
  Values operands = {};
  std::vector<int64_t> numbers = {};
  Dims dims = {};
  ir::Opcode code{};
  Reduction reduction{};
  std::optional<Buffer> data = {};
  std::shared_ptr<const Custom> custom = {};

  size_t id = 0;                          // its place in Graph::nodes
  bool is_constant = false;               // depends on no input, nor on any input's shape
  std::vector<std::string> origins = {};  // the file's nodes that it came from

  size_t rank() const { return shape.size(); }
  bool is(ir::Opcode wanted) const { return op == Op::elementwise && code == wanted && !custom; }
  bool is_view() const { return op >= Op::reshape && op <= Op::broadcast; }
  bool is_anchor() const { return op >= Op::matmul; }
};

// What could not be proved of the shapes, and so is checked once they are known.
struct Guard {
  Dim holds;
  std::string message;
};

struct NamedValue {
  std::string name;
  Value value;
  bool any_order = false;  // of an output: the plan chooses how its axes lie in memory
};

struct Graph {
  std::vector<std::unique_ptr<Node>> nodes;  // each after its operands; not all need be used
  std::vector<NamedValue> inputs;            // each extent is a constant or a symbol
  std::vector<NamedValue> outputs;           // any values: inputs, constants and repeats too
  std::vector<std::string> symbols;
  std::vector<Guard> guards;
};

// The one value that all the elements have, if that is plain and does not depend on shapes.
std::optional<Word> uniform_value(Value value);

}  // namespace tegula::graph
