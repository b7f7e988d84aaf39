#include "kernels/attention/attention.hpp"

#include <limits>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/shape.hpp"
#include "kernels/matmul/tiling.hpp"

namespace tegula::kernels {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
// On a processor. The block of keys decides how sums round, so it is the same for all extents. A longer one would waste
// more along a causal mask's diagonal, and a shorter one would spend more on each row's maximum and sum.
constexpr int64_t keys_in_block = 64;
constexpr int64_t most_shared_rows = 48;

struct WeightedSum {
  Tile values;   // [rows, width]
  Tile weights;  // [rows, 1]
};

// Takes a tile of queries past the keys from `first` up to `end`. `k` is [D, N] and `v` [N, W]. `scores` gets the first
// key of a block, and its products.
WeightedSum online_softmax(const Tile& q_tile, const View& k, const View& v, const Tile& first, const Tile& end,
                           const AttentionSchedule& schedule,
                           const std::function<Tile(const Tile& key, const Tile& products)>& scores) {
  const int64_t rows = q_tile.shape()[0], keys = schedule.keys, width = schedule.width;
  Tile row_max = full({rows, 1}, -infinity, f32), row_sum = zeros({rows, 1}, f32);
  Tile accumulator = zeros({rows, width}, f32);
  for (const Tile& key : range(first, end, keys)) {
    const Tile k_tile = load(k, {0, key}, {schedule.depth, keys}), v_tile = load(v, {key, 0}, {keys, width});
    const Tile x = scores(key, multiply_add(q_tile, k_tile, zeros({rows, keys}, f32)));
    const auto [next_max, rescale, probs] = softmax_step(row_max, x);
    row_sum = fma(row_sum, rescale, sum(probs, 1, keep));
    accumulator = add_weighted(accumulator * rescale, probs, v_tile);
    row_max = next_max;
  }
  return {accumulator, row_sum};
}

// A task computes whole blocks on both sides of a causal mask's diagonal, so a short sequence takes fewer queries at a
// time. A long one takes more, which share the transposing of each block of keys. A few heights serve all lengths.
int64_t queries_in_block(const RowAxis& queries) {
  const int64_t most = queries.extent <= 256 ? 32 : queries.extent <= 1024 ? 64 : 96;
  if (queries.fixed) return even_share(queries.extent, most);
  return queries.extent == 1 ? 1 : queries.extent <= 8 ? 8 : most;
}

}  // namespace

SoftmaxStep softmax_step(const Tile& earlier_max, const Tile& scores) {
  const Tile row_max = maximum(earlier_max, max(scores, 1, keep));
  // While all of a row is masked, its sums stay 0.
  const Tile shift = select(row_max == -infinity, 0.0f, row_max);
  return {row_max, exp(earlier_max - shift), exp(scores - shift)};
}

// Summing each block by itself keeps a long row accurate, but a GPU has no registers for a second tile of sums.
Tile add_weighted(const Tile& sums, const Tile& weights, const Tile& operand) {
  if (target().kind == DeviceKind::gpu) return mma(cast(weights, operand.dtype()), operand, sums);
  const Tile factor = target().has_matrix_unit(operand.dtype()) ? cast(weights, operand.dtype()) : weights;
  return sums + multiply_add(factor, operand, zeros(sums.shape(), f32));
}

Tile FlashAttention::capped(const Tile& products) const {
  const Tile scaled = products * float(scale);
  return softcap > 0 ? tanh(scaled / float(softcap)) * float(softcap) : scaled;
}

Tile FlashAttention::masked(const Tile& scores, const Tile& positions, const Tile& begin, const Tile& end) const {
  return select(has_window ? (begin <= positions) & (positions < end) : positions < end, scores, -infinity);
}

std::pair<Tile, Tile> FlashAttention::keys_seen(const View& begins, const View& ends, const Tile& query,
                                                const AttentionSchedule& schedule) const {
  const Tile last_query = minimum(query + schedule.queries, ends.extent(0)) - 1;
  return {has_window ? cast(load(begins, {query}, {}), i64) / schedule.keys * schedule.keys : int64_t{0},
          cast(load(ends, {last_query}, {}), i64)};
}

std::string AttentionSchedule::text() const {
  return fmt::format("online softmax, blocks of {} x {}", heads * queries, keys);
}

// About half the keys are seen, as under a causal mask, and each costs a row of both matmuls.
Candidates<AttentionSchedule> FlashAttention::candidates(const Problem& problem, const Target& target) {
  const RowAxis& group = problem.result[2];
  AttentionSchedule schedule{.queries = queries_in_block(problem.result[3]),
                             .keys = keys_in_block,
                             .depth = problem.depth().extent,
                             .width = problem.result[4].extent,
                             .ragged = false};
  if (group.fixed && group.extent * schedule.queries <= most_shared_rows) schedule.heads = group.extent;
  const Shape extents = extents_of(problem.result);
  const double rows = double(element_count(std::span(extents).first(4)));
  const int64_t seen = problem.operands[1].shape.back() - std::min(extents[3], problem.operands[1].shape.back()) / 2;
  const double cycles = product_cycles(rows, schedule.depth + schedule.width, seen, schedule.queries, target);
  return {{schedule, work_in_tiles(problem.result, {1, 1, schedule.heads, schedule.queries, schedule.width}, cycles)}};
}

AttentionSchedule FlashAttention::on_scratchpad(const Problem& /*problem*/, const Room& /*room*/) {
  fail(ErrorKind::internal, "a scratchpad device runs attention as matmuls and a softmax");
}

void FlashAttention::trace(const AttentionSchedule& schedule, const Invocation& call) const {
  const View &q = call.operands[0], &k = call.operands[1], &v = call.operands[2];
  const int64_t heads = schedule.heads, queries = schedule.queries, rows = heads * queries;
  const Tile query_blocks = tiles_over(q.extent(3), queries);
  as_tasks({q.extent(0), q.extent(1), tiles_over(q.extent(2), heads), query_blocks}, [&](const At& task) {
    // The last queries see the most keys, so their tasks go first, and the short ones even out the end.
    const Tile batch = task[0], group = task[1], head = task[2] * heads, query = (query_blocks - 1 - task[3]) * queries;
    const auto load_rows = [&](const View& all, const Tile& column, int64_t columns) {
      if (heads == 1) return load(all[batch][group][head], {query, column}, {queries, columns});
      return reshape(load(all[batch][group], {head, query, column}, {heads, queries, columns}), {rows, columns});
    };
    const auto of_each_row = [&](const View& bounds) {
      return reshape(broadcast(load(bounds, {query}, {queries}), {heads, queries}), {rows, 1});
    };
    const View begins = call.operands[3][batch], ends = call.operands[4][batch];
    const Tile begin = of_each_row(begins), end = of_each_row(ends);
    const auto [first, last_end] = keys_seen(begins, ends, query, schedule);
    const View values = has_padding ? v[batch][group].slice({0, 0}, {last_end, v.extent(3)}) : v[batch][group];

    const auto scores = [&](const Tile& key, const Tile& products) {
      Tile x = capped(products);
      if (has_bias) x = x + cast(load_rows(call.operands[5], key, schedule.keys), f32);
      return masked(x, cast(key, i32) + cast(iota({1, schedule.keys}, 1), i32), begin, end);
    };
    const auto [total, weight] = online_softmax(load_rows(q, int64_t{0}, schedule.depth), k[batch][group], values,
                                                first, last_end, schedule, scores);
    const Tile result = total * select(weight == 0, 0.0f, 1 / weight);
    call.finish({batch, group, head, query, int64_t{0}}, reshape(result, {1, 1, heads, queries, schedule.width}));
  });
}

void attention(const View& q, const View& k, const View& v, const AttentionSchedule& schedule, bool clears_nan,
               const Scores& scores, const Epilogue& finish) {
  const int64_t queries = schedule.queries, keys = schedule.keys;
  At grid;
  for (int axis = 0; axis < q.rank() - 2; ++axis) grid.push_back(q.extent(axis));
  grid.push_back(tiles_over(q.extent(-2), queries));

  as_tasks(grid, [&](At at) {
    const auto own = [&](View view) {
      for (int axis = 0; view.rank() > 2; ++axis) view = view[at[axis]];
      return view;
    };
    const Tile q_tile = load(own(q), {at.back() *= queries, 0}, {queries, schedule.depth});
    at.emplace_back(int64_t{0});
    const auto scores_of_block = [&](const Tile& key, const Tile& sums) {
      At block = at;
      block.back() = key;
      const Tile products = trimmed(sums, keys, q.rank());
      const Tile x = reshape(broadcast(scores(block, products), products.shape()), {queries, keys});
      return schedule.ragged ? select(iota({1, keys}, 1) < k.extent(-1) - key, x, -infinity) : x;
    };
    const auto [total, weight] =
        online_softmax(q_tile, own(k), own(v), int64_t{0}, k.extent(-1), schedule, scores_of_block);
    const Tile result = total * (1 / weight);
    finish(at, trimmed(clears_nan ? select(weight > 0, result, 0.0f) : result, schedule.width, q.rank()));
  });
}

}  // namespace tegula::kernels
