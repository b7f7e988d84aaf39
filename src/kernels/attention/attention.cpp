// A processor sums each part of the keys by itself and then adds the parts in order, whether one task does it all or
// AttentionParts shares it out. So a query gets the same bits alone as among others. A GPU has no registers for a
// second tile of sums, so there a task that has all the keys takes them in one run.

#include "kernels/attention/attention.hpp"

#include <limits>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/shape.hpp"
#include "kernels/attention/online_softmax.hpp"
#include "kernels/matmul/tiling.hpp"

namespace tegula::kernels {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
// On a processor. The block of keys decides how sums round, so it is the same for all extents. A longer one would waste
// more along a causal mask's diagonal, and a shorter one would spend more on each row's maximum and sum.
constexpr int64_t keys_in_block = 64;
constexpr int64_t most_shared_rows = 48;
// A GPU would wait for the memory once for each part, if it took them one by one.
constexpr int64_t parts_at_once_on_gpu = 32;

// The columns of AttentionParts' result.
enum Column : std::uint8_t { of_row_max, of_row_sum, of_values = AttentionParts::statistics };

// One task's queries: a block of them from each of some heads of one group.
class Queries {
 public:
  // `place` is the batch, the group, the first head and the first query.
  Queries(const FlashAttention& family, const AttentionSchedule& schedule, std::span<const View> operands, At place)
      : family_(family),
        schedule_(schedule),
        operands_(operands),
        place_(std::move(place)),
        q_(load_rows(operands[0], int64_t{0}, schedule.depth)),
        begin_(of_each_row(begins())),
        end_(of_each_row(ends())),
        seen_(family.sees_all_keys ? std::pair(Tile(int64_t{0}), operands[1].extent(3))
                                   : family.keys_seen(begins(), ends(), place_[3], schedule)) {}

  SoftmaxSums over_part(const Tile& start) const {
    return over(maximum(seen_.first, start), minimum(seen_.second, start + keys_in_part));
  }

  SoftmaxSums over_all_keys() const {
    if (target().kind == DeviceKind::gpu) return over(seen_.first, seen_.second);
    SoftmaxSums sums = SoftmaxSums::of_no_keys(rows(), schedule_.width);
    for (const Tile& start : range(seen_.first / keys_in_part * keys_in_part, seen_.second, keys_in_part))
      sums.add(over_part(start));
    return sums;
  }

 private:
  int64_t rows() const { return schedule_.heads * schedule_.queries; }
  View begins() const { return operands_[3][place_[0]]; }
  View ends() const { return operands_[4][place_[0]]; }
  View of_group(const View& all) const { return all[place_[0]][place_[1]]; }

  Tile load_rows(const View& all, const Tile& column, int64_t columns) const {
    const Tile &head = place_[2], &query = place_[3];
    if (schedule_.heads == 1) return load(of_group(all)[head], {query, column}, {schedule_.queries, columns});
    return reshape(load(of_group(all), {head, query, column}, {schedule_.heads, schedule_.queries, columns}),
                   {rows(), columns});
  }

  Tile of_each_row(const View& bounds) const {
    const Tile own = load(bounds, {place_[3]}, {schedule_.queries});
    return reshape(broadcast(own, {schedule_.heads, schedule_.queries}), {rows(), 1});
  }

  Tile scores(const Tile& key, const Tile& products) const {
    const int64_t keys = products.shape()[1];
    Tile x = family_.capped(products);
    for (const View& mask : operands_.subspan(FlashAttention::first_mask, family_.masks))
      x = family_.masked(x, load_rows(mask, key, keys));
    if (family_.sees_all_keys)
      return family_.fills_blocks ? x : select(iota({1, keys}, 1) < seen_.second - key, x, -infinity);
    return family_.bounded(x, cast(key, i32) + cast(iota({1, keys}, 1), i32), begin_, end_);
  }

  SoftmaxSums over(const Tile& first, const Tile& end) const {
    const int64_t keys = schedule_.keys;
    const View k = of_group(operands_[1]), all_values = of_group(operands_[2]);
    const View v = family_.has_padding ? all_values.slice({0, 0}, {seen_.second, all_values.extent(1)}) : all_values;
    SoftmaxSums sums = SoftmaxSums::of_no_keys(rows(), schedule_.width);
    for (const Tile& key : range(first, end, keys)) {
      const Tile k_tile = load(k, {0, key}, {schedule_.depth, keys}),
                 v_tile = load(v, {key, 0}, {keys, schedule_.width});
      sums.add_block(scores(key, multiply_add(q_, k_tile, zeros({rows(), keys}, f32))), v_tile);
    }
    return sums;
  }

  const FlashAttention& family_;
  const AttentionSchedule& schedule_;
  std::span<const View> operands_;
  At place_;
  Tile q_, begin_, end_;
  std::pair<Tile, Tile> seen_;
};

// With no keys at all the result is an empty sum, which is 0.
Tile quotient(const FlashAttention& family, const SoftmaxSums& sums, const Tile& key_count) {
  const Tile inverse = 1 / sums.row_sum;
  if (family.clears_nan) return select(sums.row_sum > 0, sums.values * inverse, 0.0f);
  return sums.values * select(family.may_see_nothing ? sums.row_sum == 0 : key_count == 0, 0.0f, inverse);
}

// A task for each query, unless there are no parts.
void combine_parts(const FlashAttention& family, int64_t width, const Invocation& call) {
  const View& parts = call.operands.back();
  const Tile count = parts.extent(2);
  const int64_t at_once = target().kind == DeviceKind::gpu ? parts_at_once_on_gpu : 1;
  as_tasks({parts.extent(0), parts.extent(1), parts.extent(3), parts.extent(4) * minimum(count, 1)}, [&](At at) {
    const View own = parts.permute({0, 1, 3, 4, 2, 5})[at[0]][at[1]][at[2]][at[3]];
    SoftmaxSums sums = SoftmaxSums::of_no_keys(1, width);
    for (const Tile& part : range(0, count, at_once)) {
      const SoftmaxSums next = {load(own, {part, int64_t{of_row_max}}, {at_once, 1}, Pad::lowest),
                                load(own, {part, int64_t{of_row_sum}}, {at_once, 1}),
                                load(own, {part, int64_t{of_values}}, {at_once, width})};
      sums.add(next.rows_added());
    }
    at.emplace_back(int64_t{0});
    call.finish(at, reshape(quotient(family, sums, count), {1, 1, 1, 1, width}));
  });
}

// A task computes whole blocks on both sides of a causal mask's diagonal, so a short sequence takes fewer queries at a
// time. A long one takes more, which share the transposing of each block of keys. A few heights serve all lengths.
int64_t queries_in_block(const RowAxis& queries) {
  const int64_t most = queries.extent <= 256 ? 32 : queries.extent <= 1024 ? 64 : 96;
  if (queries.fixed) return even_share(queries.extent, most);
  return queries.extent == 1 ? 1 : queries.extent <= 8 ? 8 : most;
}

// For either kernel: the last three axes of both results are the heads in a group, the queries and the columns. About
// half the keys are seen, as under a causal mask, and each costs a row of both matmuls.
Candidates<AttentionSchedule> on_processor(const Problem& problem, const Target& target) {
  const RowAxis &group = problem.result.end()[-3], &queries = problem.result.end()[-2];
  const Shape &q = problem.operands[0].shape, &v = problem.operands[2].shape;
  AttentionSchedule schedule{.queries = queries_in_block(queries), .keys = keys_in_block, .depth = q[4], .width = v[3]};
  if (group.fixed && group.extent * schedule.queries <= most_shared_rows) schedule.heads = group.extent;
  const auto rows = double(element_count(std::span(q).first(4)));
  const int64_t seen = v[2] - std::min(queries.extent, v[2]) / 2;
  const double cycles = product_cycles(rows, schedule.depth + schedule.width, seen, schedule.queries, target);
  Shape tile = {schedule.heads, schedule.queries, problem.result.back().extent};
  tile.insert(tile.begin(), problem.result.size() - tile.size(), 1);
  return {{schedule, work_in_tiles(problem.result, tile, cycles)}};
}

}  // namespace

Tile FlashAttention::capped(const Tile& products) const {
  const Tile scaled = products * float(scale);
  return softcap > 0 ? tanh(scaled / float(softcap)) * float(softcap) : scaled;
}

Tile FlashAttention::masked(const Tile& scores, const Tile& mask) const {
  return mask.dtype() == boolean ? select(mask, scores, float(mask_value)) : scores + cast(mask, f32);
}

Tile FlashAttention::bounded(const Tile& scores, const Tile& positions, const Tile& begin, const Tile& end) const {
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

Candidates<AttentionSchedule> FlashAttention::candidates(const Problem& problem, const Target& target) {
  return on_processor(problem, target);
}

Candidates<AttentionSchedule> AttentionParts::candidates(const Problem& problem, const Target& target) {
  return on_processor(problem, target);
}

AttentionSchedule FlashAttention::on_scratchpad(const Problem& /*problem*/, const Room& /*room*/) {
  fail(ErrorKind::internal, "a scratchpad device runs attention as matmuls and a softmax");
}

AttentionSchedule AttentionParts::on_scratchpad(const Problem& problem, const Room& room) {
  return FlashAttention::on_scratchpad(problem, room);
}

void FlashAttention::trace(const AttentionSchedule& schedule, const Invocation& call) const {
  const View& q = call.operands[0];
  Tile query_blocks = tiles_over(q.extent(3), schedule.queries);
  if (has_parts) {
    combine_parts(*this, schedule.width, call);
    query_blocks = select(call.operands.back().extent(2) > 0, int64_t{0}, query_blocks);
  }
  as_tasks({q.extent(0), q.extent(1), tiles_over(q.extent(2), schedule.heads), query_blocks}, [&](const At& task) {
    // The last queries see the most keys, so their tasks go first, and the short ones even out the end.
    At at = {task[0], task[1], task[2] * schedule.heads, (query_blocks - 1 - task[3]) * schedule.queries};
    const SoftmaxSums sums = Queries(*this, schedule, call.operands, at).over_all_keys();
    at.emplace_back(int64_t{0});
    call.finish(at, reshape(quotient(*this, sums, call.operands[1].extent(3)),
                            {1, 1, schedule.heads, schedule.queries, schedule.width}));
  });
}

void AttentionParts::trace(const AttentionSchedule& schedule, const Invocation& call) const {
  const View& result = call.result;
  const At grid = {result.extent(0), result.extent(1), result.extent(2), tiles_over(result.extent(3), schedule.heads),
                   tiles_over(result.extent(4), schedule.queries)};
  as_tasks(grid, [&](const At& task) {
    const Tile head = task[3] * schedule.heads, query = task[4] * schedule.queries;
    const SoftmaxSums sums =
        Queries(forward, schedule, call.operands, {task[0], task[1], head, query}).over_part(task[2] * keys_in_part);
    const auto finish = [&](Column column, const Tile& tile) {
      call.finish({task[0], task[1], task[2], head, query, int64_t{column}},
                  reshape(tile, {1, 1, 1, schedule.heads, schedule.queries, tile.shape()[1]}));
    };
    finish(of_row_max, sums.row_max);
    finish(of_row_sum, sums.row_sum);
    finish(of_values, sums.values);
  });
}

}  // namespace tegula::kernels
