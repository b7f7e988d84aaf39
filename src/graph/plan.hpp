#pragma once

// A compiled model: a list of launches whose extents and offsets are expressions of the symbols.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/layout.hpp"
#include "graph/recipe.hpp"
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
  Dim start = 0;
  std::optional<Buffer> data = {};
  Dims elements = {};
};

struct Tensor {
  std::shared_ptr<Storage> storage;
  Layout layout;

  bool operator==(const Tensor&) const = default;
};

struct Step {
  Recipe recipe;
  Dims space;
  std::vector<Tensor> arguments = {};         // those of the recipe, after the space
  Dims pads = {0, 0};                         // of a convolution or a pool
  std::vector<templates::RowAxis> axes = {};  // of a row-wise kernel, but for their extents
  Dim condition = 1;
  std::vector<std::string> origins = {};
  std::vector<std::string> declined = {};
};

struct Port {
  std::string name;
  DType dtype = f32;
  Dims shape;
};

struct Plan {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<std::string> symbols;
  std::vector<Guard> guards;
  std::vector<Step> steps = {};
  Dim arena_bytes = 0;
};

class KernelLibrary;

// Fuses, lays out, computes what is constant and packs the weights. Each original is freed once it has been packed.
Plan make_plan(Graph graph, KernelLibrary& kernels);

// Gives each activation its place in one arena, reusing the places of those that are dead. Returns the arena's size.
Dim plan_arena(const std::vector<Step>& steps);

}  // namespace tegula::graph
