#pragma once

// A model in which some shapes depend on data, as plain data. One graph cannot hold it, since a plan lays out its
// memory before the first kernel runs. So it is cut into *segments*, which are ordinary graphs, and between them stand
// instructions for the host: read a count, choose a branch, repeat a block, add to a sequence.
//
// Tensors and sequences pass through numbered registers. Extents are formulas of the program's symbols, each of which
// a Read or a Measure sets before anything uses it.

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.hpp"
#include "graph/ir/graph.hpp"
#include "tegula/tensor.hpp"

namespace tegula::graph::host {

using Register = size_t;
using Registers = std::vector<Register>;

struct Instruction;

// Its special members are defined below, once an Instruction is complete.
struct Block {
  Block();
  Block(Block&& other) noexcept;
  Block& operator=(Block&& other) noexcept;
  ~Block();

  Register first_register = 0;  // it may read those below, and owns the others, which are emptied when it ends
  std::vector<Instruction> instructions;
  Registers results;
};

struct Segment {
  // Two extents of the model's inputs that have one name, and so one symbol in the graph.
  struct Agreement {
    Dim a, b;
    std::string inputs;  // for the message
  };

  Graph graph;
  Dims symbols = {};  // the value of each of the graph's
  std::vector<Agreement> agreements = {};
  Registers inputs = {}, outputs = {};
};

// Makes a small tensor from formulas. A float is given as its Word.
struct Fill {
  Register to;
  DType dtype;
  Shape shape;
  Dims elements;
};

// A symbol is never negative, and is at most Dim::symbol_limit.
enum class Reading : std::uint8_t {
  counts,   // each number sets a symbol. One that cannot is an error
  offsets,  // each sets two in a row, max(x, 0) and max(-x, 0)
  bounds,   // likewise, but one that is too large only means "past the end", and is clamped
};

struct Setting {
  size_t place, symbol;
};

// Sets symbols to elements of an integer tensor.
struct Read {
  Register from;
  Reading reading;
  std::string name;
  std::vector<Setting> elements = {};
};

// Sets symbols to extents of a tensor. A sequence has one extent, its length.
struct Measure {
  Register from;
  std::vector<Setting> axes = {};
};

struct Release {
  Registers registers;
};

// Stands for a subgraph that is wrong or unsupported, which matters only if data leads there.
struct Refuse {
  ErrorKind kind;
  std::string message;
};

// Runs the arm of the first case that fits. The last arm has no case, and takes whatever is left. It stands for the
// model's own If, and for each place where data decides a rank or an axis.
struct Switch {
  // Fits a tensor whose one element is the number, or with a type, a tensor of that type whose rank is.
  struct Case {
    int64_t number;
    std::optional<DType> dtype = {};
  };

  Register selector;
  std::vector<Case> cases = {};
  std::vector<Block> arms = {};
  Registers results = {};
};

// The body finds in its first registers the iteration's number, if it `counts`; the carried values; and the slices. Its
// results are whether to go on, if it `counts`; the next carried values; and the parts of what is stacked. The loop's
// results are the last carried values, and the stacks.
struct Loop {
  struct Sliced {
    Register whole;
    size_t axis;
    bool is_reversed;
  };
  struct Stacked {
    int64_t axis = 0;
    bool is_reversed = false;
    // Of a part, in case there is none.
    std::optional<DType> dtype = {};
    Dims shape = {};
  };

  std::optional<Shape> counts = {};    // the shape of the number
  std::optional<Register> limit = {};  // on the iterations. Stacks are still as long as what is sliced, and end in 0s
  std::optional<Register> starts = {};
  Registers initial = {};
  std::vector<Sliced> sliced = {};
  std::vector<Stacked> stacked = {};
  Block body = {};
  Registers results = {};
};

struct SequenceOp {
  enum class Kind : std::uint8_t {
    construct,  // of any number of tensors
    insert,     // a sequence, a tensor, and perhaps a position
    erase,      // a sequence, and perhaps a position
    at,         // likewise
    split,      // a tensor, and perhaps one size or a list of them
    unstack,    // a tensor, whose axis is dropped
    join,       // a sequence
    stack,      // a sequence, along a new axis
  };

  Kind kind;
  Registers operands;
  Register result;
  int64_t axis = 0;
};

struct Instruction {
  using Op = std::variant<Segment, Fill, Read, Measure, Release, Refuse, Switch, Loop, SequenceOp>;

  Op op;
  std::string origin = {};  // the model's node, for messages
};

inline Block::Block() = default;
inline Block::Block(Block&& other) noexcept = default;
inline Block& Block::operator=(Block&& other) noexcept = default;
inline Block::~Block() = default;

// The inputs are in the first registers.
struct Program {
  // The first symbols are those extents of the inputs that are not fixed. This has the model's own symbol for each.
  std::vector<size_t> input_symbols;
  std::vector<TensorInfo> outputs;  // as the model declares them
  Block body;
};

// For people to read: it cannot be parsed. `print_graph` is given each segment's graph.
std::string print(Program program, const std::function<std::string(Graph)>& print_graph);

// Checks the axis, which may count from the last.
inline size_t axis_in(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) fail(ErrorKind::argument, "axis {} is outside a tensor of rank {}", axis, rank);
  return static_cast<size_t>(axis < 0 ? axis + count : axis);
}

}  // namespace tegula::graph::host
