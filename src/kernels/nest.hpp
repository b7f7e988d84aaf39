#pragma once

// Several templates in one parallel loop. All their spaces start with the same outer axes and then an axis of rows. A
// task takes a band of those rows through every stage, and what passes between stages stays in its scratches.
//
// In images the outer axis is the batch, and one stage may move a window over what the stages before it made. Those
// then run a little ahead, and a task goes down a strip of bands, keeping the rows that one band shares with the next.

#include <array>
#include <compare>
#include <optional>
#include <string>

#include "kernels/conv/convolution.hpp"
#include "kernels/reduce/reduction.hpp"

namespace tegula::kernels {

struct Nest {
  // How the work is divided.
  enum class Tasks : std::uint8_t {
    bands,
    side_by_side,  // tasks divide the columns of each stage
    streams,       // likewise, into one tile each, and all their weights are asked for before any is used
    in_turn,       // each runs some of the stages whole, whatever their spaces
  };
  // How much of an argument a stage sees.
  enum class Part : std::uint8_t {
    whole,
    batch,    // it starts with the outer axes, and all its rows are needed
    band,     // it starts with the outer axes and the rows
    scratch,  // likewise, but it gives only the extents
  };
  struct Argument {
    Part part = Part::band;
    std::size_t scratch = 0;
    bool padded = false;          // whether what lies past its last axis must read as 0, and cannot be just anything
    bool is_stored_once = false;  // by the first task, though each computes it

    auto operator<=>(const Argument&) const = default;
  };
  struct Stage {
    std::vector<Argument> arguments;  // the first gives the space
    std::array<std::int64_t, 2> pad = {};
    std::int64_t stride = 1;  // along the rows
    std::int64_t task = 0;    // that runs it, in turn

    auto operator<=>(const Stage&) const = default;
  };
  struct Intermediate {
    DType type = f32;
    std::size_t maker = 0;
    Shape row;  // the most that one row can be

    auto operator<=>(const Intermediate&) const = default;
  };
  struct Window {
    std::size_t stage = 0;
    std::size_t scratch = 0;
    std::int64_t reach = 1;  // along the rows
    std::int64_t width = 0;  // of its operand, with the borders
    Reduction border{};      // they hold its identity

    auto operator<=>(const Window&) const = default;
  };

  int outer = 0;
  bool images = false;  // the stages see the outer axis with the extent 1, where others see none
  std::int64_t tallest_band = 1;
  Tasks tasks = Tasks::bands;
  std::size_t prologue = 0;  // of streams: how many stages each task runs whole, to make the rows of the others
  std::vector<Stage> stages = {};
  std::vector<Intermediate> scratches = {};
  std::optional<Window> window = {};

  bool is_for_gpu() const { return tasks == Tasks::streams || tasks == Tasks::in_turn; }
  bool runs_ahead(std::size_t stage) const { return window && stage < window->stage; }
  // The most rows that a stage makes at once.
  std::int64_t rows_of(std::size_t stage) const;
  Shape shape_of(std::size_t scratch) const;
  auto operator<=>(const Nest&) const = default;
};

// What may change from run to run.
template <class Number>
struct Division {
  Number band;   // rows
  Number strip;  // rows of one task
  Number parts;  // of the columns
};

using StageBody = std::function<void(std::size_t stage, const std::vector<View>& arguments,
                                     const std::array<Tile, 2>& pad, const Loops& loops, const EarlierStages& earlier)>;

// `arguments` has those of each stage in turn.
void run_nest(const Nest& nest, const Division<Tile>& division, const std::vector<View>& arguments,
              const StageBody& body);

}  // namespace tegula::kernels
