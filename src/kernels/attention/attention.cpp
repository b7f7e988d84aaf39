#include "kernels/attention/attention.hpp"

#include <limits>

#include "base/dtype.hpp"
#include "kernels/matmul/tiling.hpp"

namespace tegula::kernels {

std::string AttentionSchedule::text() const { return fmt::format("online softmax, blocks of {} x {}", queries, keys); }

void attention(const View& q, const View& k, const View& v, const AttentionSchedule& schedule, bool clears_nan,
               const Scores& scores, const Epilogue& finish) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const auto [queries, keys, depth, width, ragged] = schedule;
  const int batch = q.rank() - 2;
  At grid;
  for (int axis = 0; axis < batch; ++axis) grid.push_back(q.extent(axis));
  grid.push_back(tiles_over(q.extent(-2), queries));

  as_tasks(grid, [&](At at) {
    const auto own = [&](View view) {
      for (int axis = 0; view.rank() > 2; ++axis) view = view[at[axis]];
      return view;
    };
    const Tile q_tile = load(own(q), {at.back() *= queries, 0}, {queries, depth});
    at.emplace_back(int64_t{0});
    Tile row_max = full({queries, 1}, -infinity, f32), row_sum = zeros({queries, 1}, f32),
         accumulator = zeros({queries, width}, f32);
    for (const Tile& key : range(0, k.extent(-1), keys)) {
      At block = at;
      block.back() = key;
      const Tile k_tile = load(own(k), {0, key}, {depth, keys}), v_tile = load(own(v), {key, 0}, {keys, width});
      const Tile products = trimmed(mma(q_tile, k_tile, zeros({queries, keys}, f32)), keys, q.rank());
      Tile x = reshape(broadcast(scores(block, products), products.shape()), {queries, keys});
      if (ragged) x = select(iota({1, keys}, 1) < k.extent(-1) - key, x, -infinity);
      const Tile next = maximum(row_max, max(x, 1, keep));
      // While all of a row is masked, its sums stay 0.
      const Tile shift = select(next == -infinity, 0.0f, next), rescale = exp(row_max - shift), probs = exp(x - shift);
      row_sum = fma(row_sum, rescale, sum(probs, 1, keep));
      accumulator = mma(cast(probs, v.dtype()), v_tile, accumulator * rescale);
      row_max = next;
    }
    const Tile result = accumulator * (1 / row_sum);
    finish(at, trimmed(clears_nan ? select(row_sum > 0, result, 0.0f) : result, width, q.rank()));
  });
}

}  // namespace tegula::kernels
