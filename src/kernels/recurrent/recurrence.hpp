#pragma once

#include <limits>

#include "kernels/family.hpp"

namespace tegula::kernels {

struct Activation {
  enum class Kind : std::uint8_t { sigmoid, tanh, relu, hard_sigmoid };

  Kind kind = Kind::sigmoid;
  double slope = 0, offset = 0;  // of a hard sigmoid

  Tile operator()(const Tile& x) const;
  static void fields(auto& self, auto&& visit) {
    visit("kind", self.kind);
    visit("slope", self.slope);
    visit("offset", self.offset);
  }
  auto operator<=>(const Activation&) const = default;
};

// A recurrent layer: a plain RNN, a GRU or an LSTM. Its operands are:
//   history  [steps + 4, directions, batch, H]     blank. It becomes each step's state, then the last state and cell
//   inputs   [directions, steps, batch, gates, H]  the products of the sequence with its weights, and the biases
//   weights  [directions, gates, blocks, H, width]
//   extras   [directions, 3, H]                    an LSTM's peepholes, or last the bias of a GRU's reset product
//   lengths  [batch]                               later steps leave the state as it is, and give 0
//   initial  [directions, 2, batch, H]             the state, and an LSTM's cell
// A task takes a few sequences through all the steps.
struct Recurrence {
  using Schedule = Shape;
  static constexpr Traits traits = {.wants_dense_operands = true, .keeps_types = true, .updates = true};
  // After the steps: the state, the cell, the state before, and a GRU's reset state.
  static constexpr std::int64_t working_rows = 4;
  // The gates' order is input, output, forget, candidate for `lstm`, and update, reset, candidate for `gru`.
  enum class Cell : std::uint8_t { plain, gru, lstm };

  Cell cell = Cell::plain;
  std::vector<Activation> activations =
      {};                          // of the gates, the candidate and an LSTM's cell; a plain one has the first
  std::int64_t width = 64;         // of a block of the state
  bool first_is_reversed = false;  // a second direction always is
  bool has_peepholes = false;
  bool couples_gates = false;   // an LSTM forgets as much as it takes in
  bool resets_product = false;  // a GRU resets the state's product with the weights, and not the state
  double clip = std::numeric_limits<double>::infinity();  // bounds the gates before they are activated

  std::int64_t gates() const { return cell == Cell::lstm ? 4 : cell == Cell::gru ? 3 : 1; }
  static size_t operand_count() { return 6; }
  static void fields(auto& self, auto&& visit) {
    visit("cell", self.cell);
    visit("activations", self.activations);
    visit("width", self.width);
    visit("first_is_reversed", self.first_is_reversed);
    visit("has_peepholes", self.has_peepholes);
    visit("couples_gates", self.couples_gates);
    visit("resets_product", self.resets_product);
    visit("clip", self.clip);
  }
  Shape tile(const Problem& problem) const;
  void trace(const Shape& tile, const Invocation& call) const;
  auto operator<=>(const Recurrence&) const = default;
};

// One step of such a layer, for a loop to repeat. One more operand, a scalar, counts the steps before it. Tasks share
// out the blocks of the state, so that each core reads only its own weights, and keeps what it can of them in its
// cache.
struct RecurrenceStep {
  using Schedule = Shape;  // a task's rows, and how many tasks share the blocks
  static constexpr Traits traits = Recurrence::traits;

  Recurrence layer = {};

  static size_t operand_count() { return Recurrence::operand_count() + 1; }
  static void fields(auto& self, auto&& visit) { Recurrence::fields(self.layer, visit); }
  Candidates<Schedule> candidates(const Problem& problem, const Target& target) const;
  static Schedule on_scratchpad(const Problem& /*problem*/, const Room& /*room*/) { return {1, 1}; }
  void trace(const Schedule& schedule, const Invocation& call) const;
  auto operator<=>(const RecurrenceStep&) const = default;
};

}  // namespace tegula::kernels
