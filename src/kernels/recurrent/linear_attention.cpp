#include "kernels/recurrent/linear_attention.hpp"

namespace tegula::kernels {
namespace {

constexpr std::int64_t state_columns = 16;

}  // namespace

Shape LinearAttention::tile(const Problem& /*problem*/) { return {1, 1, 1, 1, state_columns}; }

// The state's columns never mix, so a task keeps a few of them in a tile throughout.
void LinearAttention::trace(const Shape& tile, const Invocation& call) const {
  const Input &queries = call.inputs[0], &keys = call.inputs[1], &values = call.inputs[2];
  const Input &decays = call.inputs[3], &rates = call.inputs[4], &initial = call.inputs[5];
  const View& last = call.operands[6];
  const std::int64_t rows = keys.extents().pin(3), decay_rows = decays.extents().pin(3);
  for (const At& at : tasks(At{keys.extent(0), keys.extent(1), tiles_over(values.extent(3), state_columns)})) {
    const auto own = [&](const auto& view) { return view[at[0]][at[1]]; };
    const Tile column = at[2] * state_columns;
    Tile state = own(initial).load({0, column}, {rows, state_columns});
    for (const Tile& step : range(keys.extent(2))) {
      const auto down = [&](const Input& input, std::int64_t count) {
        return reshape(input.load({step, 0}, {count}), {count, 1});
      };
      const Tile key = down(own(keys), rows);
      Tile value = own(values).load({step, column}, {state_columns});
      state *= down(own(decays), decay_rows);
      if (uses_delta_rule) value = own(rates).load({step}, {}) * (value - sum(key * state, 0));
      state = fma(key, value, state);
      for (const Tile& member : range(queries.extent(2)))
        call.finish({at[0], at[1], member, step, column},
                    reshape(sum(down(own(queries)[member], rows) * state, 0), tile));
    }
    store(own(last), {0, column}, state);
  }
}

}  // namespace tegula::kernels
