#pragma once

// A compiled model: a list of steps whose extents and offsets are expressions of the symbols.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/layout.hpp"
#include "graph/passes/options.hpp"
#include "plan/box.hpp"
#include "plan/fused_op.hpp"
#include "tegula/device.hpp"

namespace tegula::graph {

struct Storage {
  enum class Kind : std::uint8_t {
    input,     // the caller's, laid out as its Port says
    output,    // likewise
    arena,     // an activation
    constant,  // shared by all runs
    known,     // filled from `elements` once the symbols have values
  };

  Kind kind{};
  DType dtype = f32;
  size_t index = 0;  // of the input or output
  Dim bytes = 0;     // in the arena
  std::optional<Buffer> data = {};
  Dims elements = {};
  bool is_packed = false;   // `data` comes from tg::pack
  bool is_settled = false;  // it holds weights that a GPU may read before the steps ahead of their reader have ended
  size_t accesses = 0;      // how many arguments of steps lie in it
};

struct Tensor {
  std::shared_ptr<Storage> storage;
  Layout layout;

  bool is_packed() const { return storage->is_packed; }
  bool operator==(const Tensor&) const = default;
};

struct Step {
  FusedOp fused;
  Dims space;
  std::vector<Tensor> arguments = {};       // those of the fused op, after the space
  Dims pads = {0, 0};                       // of a convolution or a pool
  std::vector<kernels::RowAxis> axes = {};  // of the space, but for their extents
  bool depth_is_fixed = true;               // of a matmul
  Dim condition = 1;
  std::vector<std::string> origins = {};
  std::vector<std::string> declined = {};
  std::optional<size_t> region = {};  // the innermost that it is in
  bool stands_alone = false;        // it overwrites what earlier steps read, so it neither moves nor joins a loop nest
  std::optional<size_t> wave = {};  // consecutive steps with the same one may run at the same time
  bool is_bounded = true;           // once it is evaluated: whether no run has greater extents

  bool writes(size_t index) const { return fused.stores_to(index + 1); }
  bool is_matmul() const { return fused.anchor() == Op::matmul || fused.anchor() == Op::block_scaled_matmul; }
  bool is_batched() const { return fused.anchor() == Op::matmul && space.size() > 2; }
};

// Both give the instruction's index. An access is a load, or with an operand a store.
size_t append(Step& step, Instruction instruction);
size_t append_access(Step& step, const Tensor& tensor, std::vector<size_t> stored = {});
// Loads shrink to one element along the axes where they repeat. Stores repeat only along the axes that are reduced.
void note_repeats(Step& step);

// Whether the step's branch is taken, and it has something to write.
bool is_active(const Step& step, Symbols symbols);
// The same, as a condition.
Dim activity_of(const Step& step);
// Calls `change` with each of the step's formulas.
void for_each_dim(Step& step, const std::function<void(Dim&)>& change);
// With a number in place of each formula.
Step evaluated(const Step& step, Symbols symbols);

struct Port {
  std::string name;
  DType dtype = f32;
  Dims shape;         // as it is stored
  Order order = {};   // for each of those axes, the value's
  Dims strides = {};  // with none, it is row-major
};

// An output that is a changed input, as a KV cache is. If a run finds the input in the output's memory, it writes only
// what changes. States of one shape are in place all together or not at all, so that equal layers stay equal. Each
// such group has two symbols, which follow the model's.
struct State {
  size_t input, output;
  std::optional<size_t> axis;  // along which it grows, and may have spare capacity
  Dim extent;                  // the output's, along that axis
  size_t first_symbol = 0;

  Dim is_in_place() const { return minimum(Dim::symbol(first_symbol, "in_place"), 1); }
  Dim capacity() const { return Dim::symbol(first_symbol + 1, "capacity"); }
};

// Steps that run again and again, or perhaps never. They are consecutive, and launch the same kernels with the same
// arguments each time. An `If` is two regions of one iteration.
struct Region {
  std::optional<size_t> outer;       // an earlier one
  Dim iterations;                    // at most
  std::shared_ptr<Storage> goes_on;  // if there is one: a boolean in the arena, without which no iteration starts
};

struct Plan {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<std::string> symbols;
  std::vector<Guard> guards;
  std::vector<Step> steps = {};
  std::vector<Region> regions = {};
  std::vector<State> states = {};
  size_t own_symbols = 0;  // how many follow the model's

  size_t symbol_count() const { return symbols.size() + own_symbols; }
  // Appends the plan's own symbols, for states that are dense and not in place.
  Shape completed(Shape values) const;
  // Gives it its group's symbols.
  const State& add_state(State state);
};

}  // namespace tegula::graph
