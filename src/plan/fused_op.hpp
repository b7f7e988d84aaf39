#pragma once

// What a fused kernel computes, with no names, extents or addresses: equal layers have equal fused ops, and share code.

#include <compare>
#include <string>
#include <variant>
#include <vector>

#include "graph/ir/graph.hpp"
#include "kernels/nest.hpp"

namespace tegula::graph {

struct Instruction {
  enum class Kind : std::uint8_t {
    anchor,
    load,
    literal,
    iota,
    elementwise,
    reduce,
    store,
    read,  // a load in a prologue, from an argument that has the shape of the anchor's operand
    feed,  // ends a prologue: its operand is the anchor's operand `argument`
  };

  Kind kind{};
  DType dtype = f32;
  std::vector<size_t> operands = {};  // earlier instructions
  ir::Opcode code{};
  Reduction reduction{};
  Word literal = 0;
  size_t argument = 0;                        // that a load or store goes through
  std::vector<bool> repeats = {};             // the axes of the space along which that argument has just one element
  std::shared_ptr<const Custom> custom = {};  // in place of `code`
  bool skips_rounding = false;                // of a cast to 16 bits, unless its result is stored

  auto operator<=>(const Instruction&) const = default;
};

// Its arguments are the anchor's operands, and then what the instructions load and store. They count from 1.
struct FusedOp {
  std::optional<kernels::Family> family = {};  // of its anchor; with none, the row-wise template runs it
  std::vector<Instruction> instructions = {};
  std::shared_ptr<const Custom> custom = {};  // a user's kernel; the instructions only say what it loads and stores
  bool is_recomputed = false;  // another kernel computes some of its values too, and must get the same bits
  bool allows_tf32 = false;    // as its anchor does

  auto operator<=>(const FusedOp&) const = default;
  std::optional<Op> anchor() const { return family ? std::optional(op_of(*family)) : std::nullopt; }
  kernels::Traits traits() const { return family ? kernels::traits_of(*family) : kernels::Traits{}; }
  bool keeps_types() const { return custom || traits().keeps_types; }
  // Of a convolution or a pool. Any other op has that of a single pixel.
  kernels::Convolution window() const;
  std::string name() const;
  bool stores_to(size_t argument) const;
};

using kernels::Schedule;

// All that a kernel's code depends on: one stage, or the stages of a nest.
struct KernelKey {
  std::vector<FusedOp> fused_ops;
  std::vector<Schedule> schedules;
  std::optional<kernels::Nest> nest = {};

  auto operator<=>(const KernelKey&) const = default;
  std::string name() const;
};

// The kernel takes three numbers: two pads, or a nest's Division. Then comes a list with, for each stage, a view that
// gives only the extents of its space, and its arguments.
Kernel make_kernel(const KernelKey& key);

}  // namespace tegula::graph
