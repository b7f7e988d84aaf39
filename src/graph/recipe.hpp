#pragma once

// What a fused kernel computes, with no names, extents or addresses: equal layers have equal recipes, and share code.

#include <compare>
#include <string>
#include <variant>
#include <vector>

#include "graph/graph.hpp"
#include "templates/convolution.hpp"
#include "templates/matmul.hpp"
#include "templates/rows.hpp"

namespace tegula::graph {

struct Instruction {
  enum class Kind : std::uint8_t { anchor, load, literal, iota, elementwise, reduce, store };

  Kind kind{};
  DType dtype = f32;
  std::vector<size_t> operands = {};  // earlier instructions
  ir::Opcode code{};
  Reduction reduction{};
  Word literal = 0;
  size_t argument = 0;             // that a load or store goes through
  std::vector<bool> repeats = {};  // the axes of the space along which that argument has just one element

  auto operator<=>(const Instruction&) const = default;
};

// The kernel takes two pads, then a list: a view that gives only the extents of the space, the anchor's operands, and
// what the instructions load and store.
struct Recipe {
  std::optional<Op> anchor;
  templates::Convolution window = {};  // of a convolution or a pool
  Reduction reduction{};               // of a pool
  std::vector<Instruction> instructions = {};

  auto operator<=>(const Recipe&) const = default;
  std::string name() const;
};

// The plain Shape is a tile, for the templates that need no more.
using Schedule = std::variant<templates::MatmulSchedule, templates::ConvolutionSchedule, templates::RowSchedule, Shape>;

std::string schedule_text(const Schedule& schedule);
Kernel make_kernel(const Recipe& recipe, const Schedule& schedule);

}  // namespace tegula::graph
