#include "kernels/recurrent/recurrence.hpp"

#include <fmt/format.h>

#include <cmath>

#include "base/shape.hpp"
#include "kernels/loops.hpp"
#include "tegula/reports.hpp"

namespace tegula::kernels {
namespace {

using Cell = Recurrence::Cell;

constexpr std::int64_t depth = 32;
constexpr std::int64_t rows_of_a_task = 6, rows_of_a_step = 48;

// One direction's work on a few sequences of the batch. Each function that takes a column is for one block of the
// state, and needs the function before it to have been called for all of them.
class Walk {
 public:
  Walk(const Recurrence& recurrence, std::int64_t rows, const Invocation& call, const Tile& direction, const Tile& row)
      : recurrence_(recurrence),
        tile_{rows, recurrence.width},
        history_(call.operands[0].permute({1, 0, 2, 3})[direction]),
        inputs_(call.operands[1][direction]),
        weights_(call.operands[2][direction]),
        extras_(call.operands[3][direction]),
        initial_(call.operands[5][direction]),
        steps_(inputs_.extent(0)),
        state_(history_[steps_]),
        cell_(history_[steps_ + 1]),
        previous_(history_[steps_ + 2]),
        reset_(history_[steps_ + 3]),
        row_(row),
        length_(reshape(load(call.operands[4], {row}, {rows}), {rows, 1})),
        is_reversed_(direction >= (recurrence.first_is_reversed ? 0 : 1)) {}

  void for_blocks(const std::function<void(const Tile& column)>& visit) const {
    for (const Tile& column : range(0, state_.extent(1), recurrence_.width)) visit(column);
  }

  void start() const {
    check((length_ >= 0) & (length_ <= steps_), "a sequence's length is out of range");
    for_blocks([&](const Tile& column) {
      store(state_, {row_, column}, load(initial_[0], {row_, column}, tile_));
      store(cell_, {row_, column}, load(initial_[1], {row_, column}, tile_));
    });
  }

  void remember_state() const {
    for_blocks([&](const Tile& column) { store(previous_, {row_, column}, load(state_, {row_, column}, tile_)); });
  }

  // `count` is how many steps came before.
  void reset_state(const Tile& count, const Tile& column) const {
    const At at = {row_, column};
    store(reset_, at, opened(gate(inputs_of(count), 1, at)) * load(previous_, at, tile_));
  }

  void advance(const Tile& count, const Tile& column) const {
    const At at = {row_, column};
    const View inputs = inputs_of(count);
    const Tile step = step_after(count), is_active = (step >= 0) & (step < length_);
    const Tile next = recurrence_.cell == Cell::lstm  ? lstm(inputs, is_active, at)
                      : recurrence_.cell == Cell::gru ? gru(inputs, at)
                                                      : opened(gate(inputs, 0, at));
    store(state_, at, select(is_active, next, load(previous_, at, tile_)));
    when(count < steps_, [&] { store(history_[step], at, select(is_active, next, 0)); });
  }

 private:
  Tile step_after(const Tile& count) const { return select(is_reversed_, steps_ - 1 - count, count); }
  // [gates, batch, H]
  View inputs_of(const Tile& count) const { return inputs_[step_after(count)].permute({1, 0, 2}); }

  Tile clipped(const Tile& x) const {
    return std::isinf(recurrence_.clip) ? x : minimum(maximum(x, -recurrence_.clip), recurrence_.clip);
  }

  Tile opened(const Tile& x) const { return recurrence_.activations.at(0)(clipped(x)); }
  Tile proposed(const Tile& x) const { return recurrence_.activations.at(1)(clipped(x)); }
  Tile extra(int index, const At& at) const { return load(extras_, {index, at[1]}, {recurrence_.width}); }

  Tile product(const View& state, int index, const At& at) const {
    const View block = weights_[index][at[1] / recurrence_.width];
    Tile sum = zeros(tile_, state.dtype());
    for (const Tile& k : range(0, state.extent(1), depth))
      sum = mma(load(state, {row_, k}, {tile_[0], depth}), load(block, {k, 0}, {depth, tile_[1]}), sum);
    return sum;
  }

  Tile gate(const View& inputs, int index, const At& at) const {
    return product(previous_, index, at) + load(inputs[index], at, tile_);
  }

  Tile gru(const View& inputs, const At& at) const {
    const Tile recalled = recurrence_.resets_product
                              ? opened(gate(inputs, 1, at)) * (product(previous_, 2, at) + extra(2, at))
                              : product(reset_, 2, at) + extra(2, at);
    const Tile candidate = proposed(recalled + load(inputs[2], at, tile_));
    const Tile kept = opened(gate(inputs, 0, at));
    return fma(1 - kept, candidate, kept * load(previous_, at, tile_));
  }

  Tile lstm(const View& inputs, const Tile& is_active, const At& at) const {
    const auto opening = [&](int index, const Tile& cell) {
      const Tile sum = gate(inputs, index, at);
      return opened(recurrence_.has_peepholes ? sum + extra(index, at) * cell : sum);
    };
    const Tile before = load(cell_, at, tile_), taken = opening(0, before);
    const Tile kept = recurrence_.couples_gates ? 1 - taken : opening(2, before);
    const Tile cell = fma(kept, before, taken * proposed(gate(inputs, 3, at)));
    store(cell_, at, select(is_active, cell, before));
    return opening(1, cell) * recurrence_.activations.at(2)(cell);
  }

  const Recurrence& recurrence_;
  Shape tile_;
  View history_, inputs_, weights_, extras_, initial_;
  Tile steps_;
  View state_, cell_, previous_, reset_;
  Tile row_, length_, is_reversed_;
};

bool resets_state(const Recurrence& layer) { return layer.cell == Cell::gru && !layer.resets_product; }

}  // namespace

Tile Activation::operator()(const Tile& x) const {
  switch (kind) {
    case Kind::sigmoid: return sigmoid(x);
    case Kind::tanh: return tanh(x);
    case Kind::relu: return maximum(x, 0);
    default: return minimum(maximum(x * slope + offset, 0), 1);
  }
}

Shape Recurrence::tile(const Problem& problem) const {
  const RowAxis& batch = problem.result[2];
  return {1, 1, batch.extent == 1 ? 1 : rows_of_a_task, width};
}

void Recurrence::trace(const Shape& tile, const Invocation& call) const {
  const View& inputs = call.operands[1];
  const std::int64_t rows = tile[2];
  for (const auto& task : tasks({inputs.extent(0), tiles_over(inputs.extent(2), rows)})) {
    const Walk walk(*this, rows, call, task[0], task[1] * rows);
    walk.start();
    for (const Tile& count : range(inputs.extent(1))) {
      walk.remember_state();
      if (resets_state(*this)) walk.for_blocks([&](const Tile& column) { walk.reset_state(count, column); });
      walk.for_blocks([&](const Tile& column) { walk.advance(count, column); });
    }
  }
}

// The cost model takes the fewest tasks that keep the threads busy.
Candidates<Shape> RecurrenceStep::candidates(const Problem& problem, const Target& target) const {
  const std::int64_t directions = problem.result[1].extent, batch = problem.result[2].extent;
  const std::int64_t hidden = problem.result[3].extent, blocks = ceil_div(hidden, layer.width);
  const std::int64_t rows = batch == 1 ? 1 : batch <= rows_of_a_task ? rows_of_a_task : rows_of_a_step;
  const double cycles = product_cycles(double(directions * batch), layer.gates() * hidden, hidden, rows, target);
  Candidates<Shape> found;
  for (std::int64_t parts = 1; parts < 2 * blocks; parts *= 2)
    found.push_back({{rows, std::min(parts, blocks)},
                     {.cycles = cycles,
                      .row_tiles = double(directions * ceil_div(batch, rows) * std::min(parts, blocks)),
                      .fullness = batch <= rows ? 1 : double(batch) / double(round_up(batch, rows))}});
  return found;
}

void RecurrenceStep::trace(const Shape& schedule, const Invocation& call) const {
  const View& inputs = call.operands[1];
  const std::int64_t rows = schedule[0], parts = schedule[1];
  const Tile directions = inputs.extent(0), row_tiles = tiles_over(inputs.extent(2), rows);
  for (const auto& task : tasks({directions, row_tiles})) {
    const Walk walk(layer, rows, call, task[0], task[1] * rows);
    when(call.operands[6]() == 0, [&] { walk.start(); });
    walk.remember_state();
  }
  const auto for_each_block = [&](void (Walk::*work)(const Tile&, const Tile&) const) {
    for (const auto& task : tasks({directions, parts, row_tiles})) {
      const Walk walk(layer, rows, call, task[0], task[2] * rows);
      const Tile count = call.operands[6](), blocks = tiles_over(inputs.extent(4), layer.width);
      const Tile first = blocks * task[1] / parts, end = blocks * (task[1] + 1) / parts;
      // Every other step goes backwards, and so starts with the weights that are still in the cache.
      for (const Tile& block : range(first, end))
        (walk.*work)(count, select(count % 2 == 0, block, first + end - 1 - block) * layer.width);
    }
  };
  if (resets_state(layer)) for_each_block(&Walk::reset_state);
  for_each_block(&Walk::advance);
}

}  // namespace tegula::kernels
