#pragma once

// What a fused kernel computes, with no names, extents or addresses: equal layers have equal recipes, and share code.

#include <compare>
#include <string>
#include <variant>
#include <vector>

#include "graph/graph.hpp"
#include "templates/attention.hpp"
#include "templates/convolution.hpp"
#include "templates/matmul.hpp"
#include "templates/nest.hpp"
#include "templates/rows.hpp"
#include "templates/unpacking.hpp"

namespace tegula::graph {

struct Instruction {
  enum class Kind : std::uint8_t { anchor, load, literal, iota, elementwise, reduce, store };

  Kind kind{};
  DType dtype = f32;
  std::vector<size_t> operands = {};  // earlier instructions
  ir::Opcode code{};
  Reduction reduction{};
  Word literal = 0;
  size_t argument = 0;                        // that a load or store goes through
  std::vector<bool> repeats = {};             // the axes of the space along which that argument has just one element
  std::shared_ptr<const Custom> custom = {};  // in place of `code`

  auto operator<=>(const Instruction&) const = default;
};

// Its arguments are the anchor's operands, and then what the instructions load and store. They count from 1.
struct Recipe {
  std::optional<Op> anchor;
  templates::Convolution window = {};  // of a convolution or a pool
  Reduction reduction{};               // of a pool
  templates::Unpacking unpacking = {};
  std::vector<Instruction> instructions = {};
  std::shared_ptr<const Custom> custom = {};  // a user's kernel; the instructions only say what it loads and stores
  bool is_recomputed = false;  // another kernel computes some of its values too, and must get the same bits

  auto operator<=>(const Recipe&) const = default;
  std::string name() const;
  bool stores_to(size_t argument) const;
};

// Of a convolution or a pool.
templates::Convolution window_of(Value anchor);

// The plain Shape is a tile, for the templates that need no more.
using Schedule = std::variant<templates::MatmulSchedule, templates::ConvolutionSchedule, templates::RowSchedule,
                              templates::AttentionSchedule, Shape>;

std::string schedule_text(const Schedule& schedule);

// All that a kernel's code depends on: one stage, or the stages of a nest.
struct Blueprint {
  std::vector<Recipe> recipes;
  std::vector<Schedule> schedules;
  std::optional<templates::Nest> nest = {};

  auto operator<=>(const Blueprint&) const = default;
  std::string name() const;
};

// The kernel takes three numbers: two pads, or a nest's Division. Then comes a list with, for each stage, a view that
// gives only the extents of its space, and its arguments.
Kernel make_kernel(const Blueprint& blueprint);
inline constexpr size_t kernel_numbers = 3;

}  // namespace tegula::graph
