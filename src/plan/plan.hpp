#pragma once

// A compiled model: a list of steps whose extents and offsets are expressions of the symbols.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/layout.hpp"
#include "graph/passes/options.hpp"
#include "plan/fused_op.hpp"
#include "tegula/device.hpp"

namespace tegula::graph {

struct Storage {
  enum class Kind : std::uint8_t {
    input,     // the caller's, row-major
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
  bool is_packed = false;  // `data` comes from tg::pack
  size_t accesses = 0;     // how many arguments of steps lie in it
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

  bool writes(size_t index) const { return fused.stores_to(index + 1); }
  bool is_batched() const { return fused.anchor() == Op::matmul && space.size() > 2; }
};

// Both give the instruction's index. An access is a load, or with an operand a store.
size_t append(Step& step, Instruction instruction);
size_t append_access(Step& step, const Tensor& tensor, std::vector<size_t> stored = {});
// Loads shrink to one element along the axes where they repeat. Stores repeat only along the axes that are reduced.
void note_repeats(Step& step);

using Symbols = std::span<const int64_t>;

// Whether the step's branch is taken, and it has something to write.
bool is_active(const Step& step, Symbols symbols);
// With a number in place of each formula.
Step evaluated(const Step& step, Symbols symbols);

struct Port {
  std::string name;
  DType dtype = f32;
  Dims shape;        // as it is stored
  Order order = {};  // for each of those axes, the value's
};

// An output that is an input with more appended, as a key-value cache is. It may have spare capacity along that axis,
// and then the next run can append in place. Two more symbols follow the model's for each: the capacity, and whether
// the input is there already.
struct KvCache {
  size_t input, output, axis;
};

struct Plan {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<std::string> symbols;
  std::vector<Guard> guards;
  std::vector<Step> steps = {};
  std::vector<KvCache> kv_caches = {};
};

}  // namespace tegula::graph
