#include "kernels/recurrent/recurrence.hpp"

#include <fmt/format.h>

#include <cmath>

#include "kernels/loops.hpp"
#include "tegula/reports.hpp"

namespace tegula::kernels {
namespace {

using Cell = Recurrence::Cell;

constexpr std::int64_t depth = 32;
constexpr std::int64_t rows_of_a_task = 6;

// One direction's work on a few sequences of the batch.
class Walk {
 public:
  Walk(const Recurrence& recurrence, std::int64_t rows, const View& weights, const View& extras, const View& memory,
       const Tile& row)
      : recurrence_(recurrence),
        tile_{rows, recurrence.width},
        weights_(weights),
        extras_(extras),
        state_(memory[0]),
        cell_(memory[1]),
        previous_(memory[2]),
        reset_(memory[3]),
        row_(row) {}

  void start(const View& initial) const {
    for_blocks([&](const At& at) {
      store(state_, at, load(initial[0], at, tile_));
      store(cell_, at, load(initial[1], at, tile_));
    });
  }

  // `inputs` is [gates, batch, H], and `give` gets each tile of the new state, [batch, H].
  void step(const View& inputs, const Tile& is_active, const std::function<void(const At&, const Tile&)>& give) const {
    for_blocks([&](const At& at) { store(previous_, at, load(state_, at, tile_)); });
    if (recurrence_.cell == Cell::gru && !recurrence_.resets_product)
      for_blocks([&](const At& at) { store(reset_, at, opened(gate(inputs, 1, at)) * load(previous_, at, tile_)); });
    for_blocks([&](const At& at) {
      const Tile next = recurrence_.cell == Cell::lstm  ? lstm(inputs, is_active, at)
                        : recurrence_.cell == Cell::gru ? gru(inputs, at)
                                                        : opened(gate(inputs, 0, at));
      store(state_, at, select(is_active, next, load(previous_, at, tile_)));
      give(at, select(is_active, next, 0));
    });
  }

 private:
  void for_blocks(const Visit& visit) const {
    for (const Tile& column : range(0, state_.extent(1), recurrence_.width)) visit({row_, column});
  }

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
  View weights_, extras_, state_, cell_, previous_, reset_;
  Tile row_;
};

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
  const View &inputs = call.operands[0], &weights = call.operands[1], &extras = call.operands[2];
  const View &lengths = call.operands[3], &initial = call.operands[4], &memory = call.operands[5];
  const std::int64_t rows = tile[2];
  const Tile steps = inputs.extent(1);
  for (const auto& task : tasks({inputs.extent(0), tiles_over(inputs.extent(2), rows)})) {
    const Tile &direction = task[0], row = task[1] * rows;
    const Tile length = reshape(load(lengths, {row}, {rows}), {rows, 1});
    check((length >= 0) & (length <= steps), "a sequence's length is out of range");
    const Walk walk(*this, rows, weights[direction], extras[direction], memory[direction], row);
    walk.start(initial[direction]);
    for (const Tile& count : range(steps)) {
      const Tile step = select(direction >= (first_is_reversed ? 0 : 1), steps - 1 - count, count);
      walk.step(inputs[direction][step].permute({1, 0, 2}), step < length, [&](const At& at, const Tile& state) {
        call.finish({step, direction, at[0], at[1]}, reshape(state, tile));
      });
    }
  }
}

}  // namespace tegula::kernels
