#include "kernels/attention/backward.hpp"

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/shape.hpp"
#include "kernels/attention/online_softmax.hpp"
#include "kernels/matmul/tiling.hpp"

namespace tegula::kernels {
namespace {

// Of a block of scores. It decides how sums round, so it is the same for all extents.
constexpr int64_t side = 64, side_without_tensor_cores = 32;

// The places of a query's statistics.
enum Statistic : std::uint8_t { greatest_score, inverse_sum, mean_gradient };

// One head's operands, and the blocks of scores that they give. A block is [queries, keys], or if it is `turned`
// [keys, queries], so that it is always the left factor of the matmul that sums it.
class Head {
 public:
  Head(const FlashAttention& forward, const AttentionSchedule& schedule, const Invocation& call, At place, bool turned)
      : forward_(forward), schedule_(schedule), operands_(call.operands), place_(std::move(place)), turned_(turned) {}

  View q() const { return own(0); }
  View k() const { return operands_[1][place_[0]][place_[1]].permute({1, 0}); }
  View v() const { return operands_[2][place_[0]][place_[1]]; }
  View begins() const { return operands_[3][place_[0]]; }
  View ends() const { return operands_[4][place_[0]]; }
  View gradient() const { return own(forward_.operand_count()); }

  // A block's part of a tensor that is [length, size]: as it is, and transposed.
  static Tile rows(const View& tensor, const Tile& first, int64_t count, int64_t size) {
    return load(tensor, {first, 0}, {count, size});
  }
  static Tile columns(const View& tensor, const Tile& first, int64_t count, int64_t size) {
    return load(tensor.permute({1, 0}), {0, first}, {size, count});
  }
  // Tensor cores read one copy either way round.
  static std::pair<Tile, Tile> rows_and_columns(const View& tensor, const Tile& first, int64_t count, int64_t size) {
    const Tile as_rows = rows(tensor, first, count, size);
    return {as_rows, target().kind == DeviceKind::gpu ? transpose(as_rows) : columns(tensor, first, count, size)};
  }
  static Tile product(const Tile& left, const Tile& right) {
    return multiply_add(left, right, zeros({left.shape()[0], right.shape()[1]}, f32));
  }

  // Where a block starts. It is made before the block's matmuls, which hide the wait for the bounds.
  struct Block {
    Tile query, key;
    std::optional<Tile> is_cut;  // by the bounds, if it pays to know
  };
  Block block_at(const Tile& query, const Tile& key) const {
    const bool asks = target().kind == DeviceKind::gpu && may_be_cut();
    return {query, key, asks ? std::optional(meets_bounds(query, key)) : std::nullopt};
  }

  Tile scores(const Tile& products, const Block& block) const {
    const Tile &query = block.query, &key = block.key;
    Tile x = forward_.capped(products);
    masks_matter_.then([&] {
      for (const View& all : operands_.subspan(FlashAttention::first_mask, forward_.masks)) {
        const View mask = all[place_[0]][place_[1]][place_[2]];
        x = forward_.masked(
            x, turned_ ? load(mask.permute({1, 0}), {key, query}, x.shape()) : load(mask, {query, key}, x.shape()));
      }
    });
    if (!may_be_cut()) return x;
    const auto bound = [&] {
      const Tile positions =
          cast(key, i32) + cast(turned_ ? iota({schedule_.keys, 1}, 0) : iota({1, schedule_.keys}, 1), i32);
      x = forward_.bounded(x, positions, by_query(begins(), query), by_query(ends(), query));
    };
    if (block.is_cut) when(*block.is_cut, bound);
    else bound();
    return x;
  }

  // What a block needs to know of its queries.
  struct Statistics {
    Tile shift, factor, mean_gradient;
  };
  Statistics statistics(const Tile& query) const {
    const View softmax = own(forward_.operand_count() + 1);
    const auto row_of = [&](const View& rows, const Tile& row) {
      const Tile values = load(rows, {row, query}, {1, schedule_.queries});
      return turned_ ? values : reshape(values, {schedule_.queries, 1});
    };
    return {row_of(softmax, int64_t{greatest_score}), row_of(softmax, int64_t{inverse_sum}),
            row_of(operands_[forward_.operand_count() + 2][place_[0]][place_[1]], place_[2])};
  }

  // After a shift by the log-sum-exp, the factor makes up for its rounding. Beside that of 16-bit operands, this shows
  // only where a mask has made all of a query's scores huge.
  Tile probs(const Tile& products, const Statistics& of, const Block& block, bool shifts_by_log_sum) const {
    Tile found = exp(scores(products, block) - of.shift);
    if (!shifts_by_log_sum || !is_half(q().dtype())) return found * of.factor;
    masks_matter_.then([&] { found = found * statistics(block.query).factor; });
    return found;
  }

  // The gradient of the scaled products, from that of the probabilities.
  Tile through_softmax(const Tile& products, const Tile& probs, const Tile& of_probs, const Statistics& of) const {
    const Tile of_scores = probs * (of_probs - of.mean_gradient);
    if (forward_.softcap <= 0) return of_scores;
    const Tile squashed = forward_.capped(products) / float(forward_.softcap);
    return of_scores * (1 - squashed * squashed);
  }

 private:
  View own(size_t operand) const { return operands_[operand][place_[0]][place_[1]][place_[2]]; }
  Tile by_query(const View& list, const Tile& query) const {
    const int64_t count = schedule_.queries;
    return reshape(load(list, {query}, {count}), turned_ ? Shape{1, count} : Shape{count, 1});
  }
  bool may_be_cut() const { return !forward_.sees_all_keys || !forward_.fills_blocks; }
  // Whether some of the block's queries do not see all its keys. Those past the last see none.
  Tile meets_bounds(const Tile& query, const Tile& key) const {
    const Tile last = query + (schedule_.queries - 1);
    const Tile is_cut = (key + schedule_.keys > cast(load(ends(), {query}, {}), i64)) | (last >= ends().extent(0));
    return forward_.has_window ? is_cut | (key < cast(load(begins(), {last}, {}), i64)) : is_cut;
  }

  const FlashAttention& forward_;
  const AttentionSchedule& schedule_;
  std::span<const View> operands_;
  At place_;  // batch, group, head
  bool turned_;
  FlashAttention::MasksMatter masks_matter_{forward_, operands_, place_[0]};
};

// Traces `body` for each head's blocks of queries, with where the block lies in `q`.
void for_query_blocks(const FlashAttention& forward, const AttentionSchedule& schedule, const Invocation& call,
                      const std::function<void(const Head&, const At&)>& body) {
  const View& q = call.operands[0];
  const Tile blocks = tiles_over(q.extent(3), schedule.queries);
  for_blocks({q.extent(0), q.extent(1), q.extent(2)}, blocks, !forward.sees_all_keys, [&](const At& task) {
    // The longest tasks go first.
    const Tile query = (blocks - 1 - task[3]) * schedule.queries;
    body(Head(forward, schedule, call, task, false), {task[0], task[1], task[2], query, int64_t{0}});
  });
}

void trace_statistics(const FlashAttention& forward, const AttentionSchedule& schedule, const Invocation& call) {
  for_query_blocks(forward, schedule, call, [&](const Head& head, const At& at) {
    const Tile& query = at[3];
    const Shape column = {schedule.queries, 1};
    const Tile q = Head::rows(head.q(), query, schedule.queries, schedule.depth),
               gradient = Head::rows(head.gradient(), query, schedule.queries, schedule.width);
    const auto [first, end] = forward.keys_seen(head.begins(), head.ends(), query, schedule);
    Tile row_max = full(column, -infinity, f32), row_sum = zeros(column, f32), weighted = zeros(column, f32);
    for (const Tile& key : range(first, end, schedule.keys)) {
      const Head::Block block = head.block_at(query, key);
      const Tile products = Head::product(q, Head::columns(head.k(), key, schedule.keys, schedule.depth));
      const Tile of_probs = Head::product(gradient, Head::columns(head.v(), key, schedule.keys, schedule.width));
      const auto [next_max, rescale, probs] = softmax_step(row_max, head.scores(products, block));
      row_sum = fma(row_sum, rescale, sum(probs, 1, keep));
      weighted = fma(weighted, rescale, sum(probs * of_probs, 1, keep));
      row_max = next_max;
    }
    const auto finish = [&](Statistic which, const Tile& values) {
      // A query that sees nothing has no probabilities.
      const Tile kept = select(row_sum == 0, 0.0f, values);
      call.finish({at[0], at[1], at[2], int64_t{which}, query}, reshape(kept, {1, 1, 1, 1, schedule.queries}));
    };
    finish(greatest_score, row_max);
    finish(inverse_sum, 1 / row_sum);
    finish(mean_gradient, weighted / row_sum);
  });
}

void trace_queries(const FlashAttention& forward, bool shifts_by_log_sum, const AttentionSchedule& schedule,
                   const Invocation& call) {
  for_query_blocks(forward, schedule, call, [&](const Head& head, const At& at) {
    const Tile& query = at[3];
    const Tile q = Head::rows(head.q(), query, schedule.queries, schedule.depth),
               gradient = Head::rows(head.gradient(), query, schedule.queries, schedule.width);
    const auto [first, end] = forward.keys_seen(head.begins(), head.ends(), query, schedule);
    const Head::Statistics statistics = head.statistics(query);
    Tile sums = zeros({schedule.queries, schedule.depth}, f32);
    for (const Tile& key : range(first, end, schedule.keys)) {
      const Head::Block block = head.block_at(query, key);
      const auto [k_rows, k_columns] = Head::rows_and_columns(head.k(), key, schedule.keys, schedule.depth);
      const Tile products = Head::product(q, k_columns);
      const Tile of_probs = Head::product(gradient, Head::columns(head.v(), key, schedule.keys, schedule.width));
      const Tile probs = head.probs(products, statistics, block, shifts_by_log_sum);
      sums = add_weighted(sums, head.through_softmax(products, probs, of_probs, statistics), k_rows);
    }
    call.finish(at, trimmed(sums * float(forward.scale), schedule.depth, 5));
  });
}

// The queries in the leading blocks whose bound, at the place `within` a block, is at most `limit`. Bounds never fall.
// The bisection is unrolled, since a GPU fetches ahead only where no loop decides what to fetch.
Tile count_up_to(const View& bounds, const Tile& limit, int64_t block, int64_t within) {
  const Tile length = bounds.extent(0);
  Tile count = zeros({}, i64);
  for (int64_t step = int64_t{1} << 30; step >= block; step /= 2) {
    const Tile start = count + (step - block), bound = load(bounds, {minimum(start + within, length - 1)}, {});
    count = select((start < length) & (cast(bound, i64) <= limit), count + step, count);
  }
  return count;
}

// The range of queries that see any of a block of keys: after the blocks whose last query ends before it, and up to the
// last block whose first query begins within it or before.
std::pair<Tile, Tile> queries_seeing(const FlashAttention& forward, const AttentionSchedule& schedule, const Head& head,
                                     const Tile& key) {
  const int64_t block = schedule.queries;
  return {count_up_to(head.ends(), key, block, block - 1),
          forward.has_window ? count_up_to(head.begins(), key + (schedule.keys - 1), block, 0) : head.ends().extent(0)};
}

void trace_keys_and_values(const FlashAttention& forward, bool shifts_by_log_sum, const AttentionSchedule& schedule,
                           const Invocation& call) {
  const View& result = call.result;
  const Tile blocks = tiles_over(result.extent(2), schedule.keys);
  const auto visit = [&](const At& task) {
    const auto head_at = [&](const Tile& index) {
      return Head(forward, schedule, call, {task[0], task[1], index}, true);
    };
    const Head shared = head_at(int64_t{0});
    const Tile key = task[2] * schedule.keys;
    const Tile k = Head::rows(shared.k(), key, schedule.keys, schedule.depth),
               v = Head::rows(shared.v(), key, schedule.keys, schedule.width);
    const auto [first, end] = queries_seeing(forward, schedule, shared, key);
    Tile of_keys = zeros({schedule.keys, schedule.depth}, f32), of_values = zeros({schedule.keys, schedule.width}, f32);
    for (const Tile& index : range(call.operands[0].extent(2))) {
      const Head head = head_at(index);
      for (const Tile& query : range(first, end, schedule.queries)) {
        const Head::Block block = head.block_at(query, key);
        const auto [q_rows, q_columns] = Head::rows_and_columns(head.q(), query, schedule.queries, schedule.depth);
        const auto [gradient_rows, gradient_columns] =
            Head::rows_and_columns(head.gradient(), query, schedule.queries, schedule.width);
        const Head::Statistics statistics = head.statistics(query);
        const Tile products = Head::product(k, q_columns), of_probs = Head::product(v, gradient_columns);
        const Tile probs = head.probs(products, statistics, block, shifts_by_log_sum);
        of_values = add_weighted(of_values, probs, gradient_rows);
        of_keys = add_weighted(of_keys, head.through_softmax(products, probs, of_probs, statistics), q_rows);
      }
    }
    call.finish({task[0], task[1], key, int64_t{0}}, trimmed(of_keys * float(forward.scale), schedule.depth, 4));
    store(call.operands.back(), {task[0], task[1], key, 0}, cast(of_values, call.operands.back().dtype()));
  };
  // A block of one warpgroup shares its multiprocessor with another.
  for_blocks({result.extent(0), result.extent(1)}, blocks, !forward.sees_all_keys, visit,
             schedule.keys <= side ? 2 : 1);
}

}  // namespace

// The three kernels make 2, 3 and 4 matmuls of each block, and about half the blocks are seen.
template <BackwardPart Part>
Candidates<AttentionSchedule> AttentionBackward<Part>::candidates(const Problem& problem, const Target& target) {
  const OperandForm &q = problem.operands[0], &v = problem.operands[2];
  const AttentionSchedule schedule{.queries = side, .keys = side, .depth = q.shape[4], .width = v.shape[3]};
  const auto rows = double(element_count(std::span(q.shape).first(4)));
  const double matmuls = 2 + static_cast<int>(Part);
  return {{schedule,
           {.cycles = matmuls * product_cycles(rows, schedule.depth, v.shape[2] / 2, side, target),
            .row_tiles = std::max(rows / double(side), 1.0)}}};
}

template <BackwardPart Part>
Candidates<AttentionSchedule> AttentionBackward<Part>::on_gpu(const Problem& problem, const Target& target) {
  const OperandForm &q = problem.operands[0], &v = problem.operands[2];
  const auto blocks = [&](int64_t kept, int64_t streamed) -> std::pair<AttentionSchedule, Work> {
    if (Part == BackwardPart::keys_and_values) std::swap(kept, streamed);
    return {{.queries = kept, .keys = streamed, .depth = q.shape[4], .width = v.shape[3]}, {}};
  };
  if (!is_half(q.dtype) || !target.has_matrix_unit(q.dtype))
    return {blocks(side_without_tensor_cores, side_without_tensor_cores)};
  // Two warpgroups share each block that streams past, and one's matmuls overlap the other's arithmetic. Short heads
  // leave registers for two blocks of one warpgroup each, which need not keep step.
  if (Part == BackwardPart::queries) return {blocks(2 * side, 2 * side), blocks(side, side), blocks(2 * side, side)};
  if (Part == BackwardPart::keys_and_values && q.shape[4] <= side) return {blocks(side, side), blocks(2 * side, side)};
  return {blocks(2 * side, side), blocks(side, side)};
}

template <BackwardPart Part>
AttentionSchedule AttentionBackward<Part>::on_scratchpad(const Problem& /*problem*/, const Room& /*room*/) {
  fail(ErrorKind::internal, "a scratchpad device runs attention's gradients as matmuls and a softmax");
}

template <BackwardPart Part>
void AttentionBackward<Part>::trace(const AttentionSchedule& schedule, const Invocation& call) const {
  if constexpr (Part == BackwardPart::statistics) trace_statistics(forward, schedule, call);
  else if constexpr (Part == BackwardPart::queries) trace_queries(forward, shifts_by_log_sum, schedule, call);
  else trace_keys_and_values(forward, shifts_by_log_sum, schedule, call);
}

template struct AttentionBackward<BackwardPart::statistics>;
template struct AttentionBackward<BackwardPart::queries>;
template struct AttentionBackward<BackwardPart::keys_and_values>;

}  // namespace tegula::kernels
