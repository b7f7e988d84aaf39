#include "kernels/recurrent/recurrence.hpp"

#include <fmt/format.h>

#include <cmath>

#include "kernels/loops.hpp"
#include "tegula/reports.hpp"

namespace tegula::kernels {
namespace {

using Cell = Recurrence::Cell;

constexpr std::int64_t depth = 32;
constexpr std::int64_t state_columns = 16;

// One direction's work on a few sequences of the batch.
class Walk {
 public:
  Walk(const Recurrence& recurrence, const View& weights, const View& extras, const View& memory, const Tile& row)
      : recurrence_(recurrence),
        tile_{recurrence.rows, recurrence.width},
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

  // `inputs` is [gates, batch, H], and `result` [batch, H].
  void step(const View& inputs, const Tile& is_active, const View& result) const {
    for_blocks([&](const At& at) { store(previous_, at, load(state_, at, tile_)); });
    if (recurrence_.cell == Cell::gru && !recurrence_.resets_product)
      for_blocks([&](const At& at) { store(reset_, at, opened(gate(inputs, 1, at)) * load(previous_, at, tile_)); });
    for_blocks([&](const At& at) {
      const Tile next = recurrence_.cell == Cell::lstm  ? lstm(inputs, is_active, at)
                        : recurrence_.cell == Cell::gru ? gru(inputs, at)
                                                        : opened(gate(inputs, 0, at));
      store(state_, at, select(is_active, next, load(previous_, at, tile_)));
      store(result, at, select(is_active, next, 0));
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
    return (1 - kept) * candidate + kept * load(previous_, at, tile_);
  }

  Tile lstm(const View& inputs, const Tile& is_active, const At& at) const {
    const auto opening = [&](int index, const Tile& cell) {
      const Tile sum = gate(inputs, index, at);
      return opened(recurrence_.has_peepholes ? sum + extra(index, at) * cell : sum);
    };
    const Tile before = load(cell_, at, tile_), taken = opening(0, before);
    const Tile kept = recurrence_.couples_gates ? 1 - taken : opening(2, before);
    const Tile cell = kept * before + taken * proposed(gate(inputs, 3, at));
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

std::string Recurrence::text() const {
  std::string text = fmt::format("recurrence {} {} {} {} {} {} {} {}", gates(), rows, width, first_is_reversed,
                                 has_peepholes, couples_gates, resets_product, clip);
  for (const auto& [kind, slope, offset] : activations)
    text += fmt::format(" {} {} {}", static_cast<int>(kind), slope, offset);
  return text;
}

Kernel recurrence_kernel(const Recurrence& recurrence) {
  const auto body = [recurrence](In inputs, In weights, In extras, In lengths, In initial, Out states, InOut memory) {
    const Tile steps = inputs.extent(1);
    for (const auto& [direction, band] : tasks({inputs.extent(0), tiles_over(inputs.extent(2), recurrence.rows)})) {
      const Tile row = band * recurrence.rows;
      const Tile length = reshape(load(lengths, {row}, {recurrence.rows}), {recurrence.rows, 1});
      check((length >= 0) & (length <= steps), "a sequence's length is out of range");
      const Walk walk(recurrence, weights[direction], extras[direction], memory[direction], row);
      walk.start(initial[direction]);
      for (const Tile& count : range(steps)) {
        const Tile step = select(direction >= (recurrence.first_is_reversed ? 0 : 1), steps - 1 - count, count);
        walk.step(inputs[direction][step].permute({1, 0, 2}), step < length, states[step][direction]);
      }
    }
  };
  return {recurrence.cell == Cell::lstm  ? "lstm"
          : recurrence.cell == Cell::gru ? "gru"
                                         : "rnn",
          body,
          {.vectorise = false}};
}

// The state's columns never mix, so a task keeps a few of them in a tile throughout.
Kernel linear_attention_kernel(bool uses_delta_rule) {
  const auto body = [=](In queries, In keys, In values, In decays, In rates, In initial, Out results, Out last) {
    const std::int64_t rows = keys.pin(3), decay_rows = decays.pin(3);
    for (const At& at : tasks(At{keys.extent(0), keys.extent(1), tiles_over(values.extent(3), state_columns)})) {
      const auto own = [&](const View& view) { return view[at[0]][at[1]]; };
      const Tile column = at[2] * state_columns;
      Tile state = load(own(initial), {0, column}, {rows, state_columns});
      for (const Tile& step : range(keys.extent(2))) {
        const auto down = [&](const View& view, std::int64_t count) {
          return reshape(load(view, {step, 0}, {count}), {count, 1});
        };
        const Tile key = down(own(keys), rows);
        Tile value = load(own(values), {step, column}, {state_columns});
        state *= down(own(decays), decay_rows);
        if (uses_delta_rule) value = own(rates)(step) * (value - sum(key * state, 0));
        state += key * value;
        for (const Tile& member : range(queries.extent(2)))
          store(own(results)[member], {step, column}, sum(down(own(queries)[member], rows) * state, 0));
      }
      store(own(last), {0, column}, state);
    }
  };
  return {"linear_attention", body, {.vectorise = false}};
}

}  // namespace tegula::kernels
