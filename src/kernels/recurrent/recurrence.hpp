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

// A recurrent layer: a plain RNN, a GRU or an LSTM. It reads:
//   inputs   [directions, steps, batch, gates, H]  the products of the sequence with its weights, and the biases
//   weights  [directions, gates, blocks, H, width]
//   extras   [directions, 3, H]                    an LSTM's peepholes, or last the bias of a GRU's reset product
//   lengths  [batch]                               later steps leave the state as it is, and give 0
//   initial  [directions, 2, batch, H]             the state, and an LSTM's cell
// The result is each step's state, [steps, directions, batch, H]. The side result, [directions, 4, batch, H], has the
// last state and cell in its first two.
struct Recurrence {
  using Schedule = Shape;
  static constexpr Traits traits = {.wants_dense_operands = true, .keeps_types = true, .side_results = 1};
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

}  // namespace tegula::kernels
