#pragma once

// Kernels that carry a state along a sequence.

#include <limits>
#include <string>
#include <vector>

#include "tegula/tegula.hpp"

namespace tegula::kernels {

struct Activation {
  enum class Kind : std::uint8_t { sigmoid, tanh, relu, hard_sigmoid };

  Kind kind = Kind::sigmoid;
  float slope = 0, offset = 0;  // of a hard sigmoid

  Tile operator()(const Tile& x) const;
  bool operator==(const Activation&) const = default;
};

struct Recurrence {
  // The gates' order is input, output, forget, candidate for `lstm`, and update, reset, candidate for `gru`.
  enum class Cell : std::uint8_t { plain, gru, lstm };

  Cell cell = Cell::plain;
  std::vector<Activation>
      activations;                 // for the gates, the candidate and an LSTM's cell; a plain one has only the first
  std::int64_t rows = 1;           // of the batch that one task takes
  std::int64_t width = 64;         // of a block of the state
  bool first_is_reversed = false;  // a second direction always is
  bool has_peepholes = false;
  bool couples_gates = false;   // an LSTM forgets as much as it takes in
  bool resets_product = false;  // a GRU resets the state's product with the weights, and not the state
  double clip = std::numeric_limits<double>::infinity();  // bounds the gates before they are activated

  std::int64_t gates() const { return cell == Cell::lstm ? 4 : cell == Cell::gru ? 3 : 1; }
  std::string text() const;
};

// It reads:
//   inputs   [directions, steps, batch, gates, H]  the products of the sequence with its weights, and the biases
//   weights  [directions, gates, blocks, H, width]
//   extras   [directions, 3, H]                    an LSTM's peepholes, or last the bias of a GRU's reset product
//   lengths  [batch]                               later steps leave the state as it is, and give 0
//   initial  [directions, 2, batch, H]             the state, and an LSTM's cell
// It writes each step's state, [steps, directions, batch, H], and the last state and cell in the first two of
// [directions, 4, batch, H].
Kernel recurrence_kernel(const Recurrence& recurrence);

// Linear attention. It reads queries [batch, heads, group, steps, K], keys [batch, heads, steps, K], values [..., V],
// the factors by which the state's rows decay, as the keys or with one for all, the rates of the delta rule [batch,
// heads, steps], and the state [batch, heads, K, V]. It writes [batch, heads, group, steps, V] and the last state.
Kernel linear_attention_kernel(bool uses_delta_rule);

}  // namespace tegula::kernels
