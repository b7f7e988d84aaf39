// A processor sums each part of the keys by itself and then adds the parts in order, whether one task does it all or
// AttentionParts shares it out. So a query gets the same bits alone as among others. A GPU or a scratchpad has no room
// for a second tile of sums, so there a task that has all the keys takes them in one run.

#include "kernels/attention/attention.hpp"

#include "base/dtype.hpp"
#include "base/shape.hpp"
#include "kernels/attention/online_softmax.hpp"
#include "kernels/matmul/tiling.hpp"

namespace tegula::kernels {
namespace {

// On a processor. The block of keys decides how sums round, so it is the same for all extents. A longer one would waste
// more along a causal mask's diagonal, and a shorter one would spend more on each row's maximum and sum.
constexpr int64_t keys_in_block = 64;
// Along that diagonal, a processor computes squares of this side, which is half a block of keys.
constexpr int64_t band_height = keys_in_block / 2;
constexpr int64_t tallest_task = 4 * band_height, most_shared_rows = 48;

// The columns of AttentionParts' result.
enum Column : std::uint8_t { of_row_max, of_row_sum, of_values = AttentionParts::statistics };

// Some queries of one group: the same ones of each of the schedule's heads.
class Queries {
 public:
  // `place` is the batch, the group, the first head and the first query.
  Queries(const FlashAttention& family, const AttentionSchedule& schedule, std::span<const View> operands, At place)
      : family_(family),
        schedule_(schedule),
        operands_(operands),
        place_(std::move(place)),
        seen_(family.sees_all_keys ? std::pair(Tile(int64_t{0}), operands[1].extent(3))
                                   : family.keys_seen(bounds(3), bounds(4), place_[3], schedule)),
        late_scale_(late_scale()) {}

  SoftmaxSums over_part(const Tile& start) const {
    return over(maximum(seen_.first, start), minimum(seen_.second, start + family_.part_length()));
  }

  SoftmaxSums over_all_keys() const {
    if (target().kind == DeviceKind::gpu || target().kind == DeviceKind::sim) return over(seen_.first, seen_.second);
    SoftmaxSums sums = SoftmaxSums::of_no_keys(rows(), schedule_.width);
    for (const Tile& start : range(seen_.first / keys_in_part * keys_in_part, seen_.second, keys_in_part))
      sums.add(over_part(start));
    return sums;
  }

 private:
  // What each row needs for every block.
  struct Rows {
    Tile q;
    std::pair<Tile, Tile> shared;  // the keys that all the rows see
  };

  // Masks apply to scaled scores, so where they matter the scale cannot wait.
  LateScale late_scale() const {
    const bool may_wait = family_.softcap == 0 && std::isnormal(float(family_.scale)) && family_.scale > 0 &&
                          (family_.masks == 0 || family_.may_skip_masks);
    if (target().kind != DeviceKind::gpu || !may_wait) return std::nullopt;
    Tile scale = float(family_.scale);
    masks_matter_.then([&] { scale = 1.0f; });
    return scale;
  }

  int64_t rows() const { return schedule_.heads * schedule_.queries; }
  View bounds(size_t operand) const { return operands_[operand][place_[0]]; }
  View of_group(const View& all) const { return all[place_[0]][place_[1]]; }

  Tile load_rows(const View& all, const Tile& column, int64_t columns) const {
    const Tile &head = place_[2], &query = place_[3];
    if (schedule_.heads == 1) return load(of_group(all)[head], {query, column}, {schedule_.queries, columns});
    return reshape(load(of_group(all), {head, query, column}, {schedule_.heads, schedule_.queries, columns}),
                   {rows(), columns});
  }

  Tile bound_of_each_row(size_t operand) const {
    const Tile own = load(bounds(operand), {place_[3]}, {schedule_.queries});
    return reshape(broadcast(own, {schedule_.heads, schedule_.queries}), {rows(), 1});
  }

  Rows own_rows() const {
    // Neither bound falls from one query to the next.
    const Tile last = minimum(place_[3] + schedule_.queries, bounds(4).extent(0)) - 1;
    return {load_rows(operands_[0], int64_t{0}, schedule_.depth),
            {family_.has_window ? cast(load(bounds(3), {last}, {}), i64) : Tile(int64_t{0}),
             cast(load(bounds(4), {place_[3]}, {}), i64)}};
  }

  Tile block_of_keys(const Tile& key) const {
    const View k = of_group(operands_[1]);
    if (target().kind != DeviceKind::sim) return load(k, {0, key}, {schedule_.depth, schedule_.keys});
    // Each key usually lies in one run, and a copy engine pays for every run.
    return transpose(load(k.permute({1, 0}), {key, 0}, {schedule_.keys, schedule_.depth}));
  }

  Tile block_of_values(const Tile& key) const {
    const View all = of_group(operands_[2]);
    return load(family_.has_padding ? all.slice({0, 0}, {seen_.second, all.extent(1)}) : all, {key, 0},
                {schedule_.keys, schedule_.width});
  }

  Tile scores(const Rows& own, const Tile& key, const Tile& k) const {
    return scores_of(own, key, multiply_add(own.q, k, zeros({rows(), k.shape()[1]}, f32)));
  }

  Tile scores_of(const Rows& own, const Tile& key, const Tile& products) const {
    const int64_t keys = products.shape()[1];
    Tile x = late_scale_ ? products : family_.capped(products);
    masks_matter_.then([&] {
      if (late_scale_) x = family_.capped(x);
      for (const View& mask : operands_.subspan(FlashAttention::first_mask, family_.masks))
        x = family_.masked(x, load_rows(mask, key, keys));
    });
    if (family_.sees_all_keys) {
      const auto cut_off = [&] { x = select(iota({1, keys}, 1) < seen_.second - key, x, -infinity); };
      const bool is_whole = family_.fixed_keys != 0 ? family_.fixed_keys % keys == 0 : family_.fills_blocks;
      if (!is_whole && target().kind == DeviceKind::gpu) when(key + keys > seen_.second, cut_off);
      else if (!is_whole) cut_off();
      return x;
    }
    const auto bound = [&] {
      x = family_.bounded(x, cast(key, i32) + cast(iota({1, keys}, 1), i32), bound_of_each_row(3),
                          bound_of_each_row(4));
    };
    // On a GPU the softmax takes as long as the matmuls, so only the blocks at the edges of the bounds pay for a mask.
    if (target().kind == DeviceKind::gpu) when((key < own.shared.first) | (key + keys > own.shared.second), bound);
    else bound();
    return x;
  }

  SoftmaxSums over(const Tile& first, const Tile& end) const {
    if (target().kind == DeviceKind::cpu && schedule_.heads == 1 && schedule_.queries >= band_height)
      return in_bands(first, end);
    SoftmaxSums sums = schedule_.is_pipelined ? pipelined(first, end) : block_by_block(first, end);
    if (late_scale_) sums.row_max = sums.row_max * *late_scale_;
    return sums;
  }

  SoftmaxSums block_by_block(const Tile& first, const Tile& end) const {
    const Rows own = own_rows();
    SoftmaxSums sums = SoftmaxSums::of_no_keys(rows(), schedule_.width);
    for (const Tile& key : range(first, end, schedule_.keys)) {
      const Tile k = block_of_keys(key), v = block_of_values(key);
      // Few queries use each key once, so on a processor they wait for memory unless the next block is on its way.
      if (target().kind == DeviceKind::cpu) {
        prefetch(of_group(operands_[1]), {0, key + schedule_.keys}, {schedule_.depth, schedule_.keys});
        prefetch(of_group(operands_[2]), {key + schedule_.keys, 0}, {schedule_.keys, schedule_.width});
      }
      sums.add_block(scores(own, key, k), v, late_scale_);
    }
    return sums;
  }

  // The same sums, but each block's values are added one trip later. Tensor cores then make that matmul while the
  // threads work on the next block's softmax.
  SoftmaxSums pipelined(const Tile& first, const Tile& end) const {
    const Rows own = own_rows();
    const int64_t keys = schedule_.keys;
    // Before the first block comes one that lies outside the values, and so is all zeros.
    const auto values_before = [&](const Tile& key) { return block_of_values(select(key > first, key, 0) - keys); };
    SoftmaxSums sums = SoftmaxSums::of_no_keys(rows(), schedule_.width);
    Tile probs = zeros({rows(), keys}, operands_[2].dtype());
    for (const Tile& key : range(first, end, keys)) {
      const Tile products = multiply_add(own.q, block_of_keys(key), zeros({rows(), keys}, f32));
      const Tile values = mma(probs, values_before(key), sums.values);
      const auto [row_max, rescale, next_probs] =
          softmax_step(sums.row_max, scores_of(own, key, products), late_scale_);
      sums.row_sum = fma(sums.row_sum, rescale, sum(next_probs, 1, keep));
      sums.row_max = row_max;
      sums.values = values * rescale;
      probs = cast(next_probs, probs.dtype());
    }
    sums.values = mma(probs, values_before(first + tiles_over(maximum(end - first, 0), keys) * keys), sums.values);
    return sums;
  }

  // All the queries share one transposed copy of each block of keys, but each band of them takes only the halves that
  // it sees. Keys that are left out would have added zeros at the end of each sum, so no bit changes.
  SoftmaxSums in_bands(const Tile& first, const Tile& end) const {
    AttentionSchedule low = schedule_;
    low.queries = band_height;
    const Tile count = minimum(operands_[0].extent(3) - place_[3], schedule_.queries);
    const StoredSums stored(rows(), low.width, count);
    const Scratch k({low.depth, low.keys}, operands_[1].dtype()), v({low.keys, low.width}, operands_[2].dtype());
    for (const Tile& key : range(first, end, low.keys)) {
      store(k, {0, 0}, block_of_keys(key));
      store(v, {0, 0}, block_of_values(key));
      for (const Tile& row : range(0, count, band_height)) {
        const Queries band(family_, low, operands_, {place_[0], place_[1], place_[2], place_[3] + row});
        const auto add = [&](int64_t keys) {
          SoftmaxSums sums = stored.read(row, band_height);
          sums.add_block(band.scores(band.own_rows(), key, load(k, {0, 0}, {low.depth, keys})),
                         load(v, {0, 0}, {keys, low.width}));
          stored.write(row, sums);
        };
        when((band.seen_.first <= key) & (key < band.seen_.second), [&] {
          when(band.seen_.second - key <= band_height, [&] { add(band_height); }).otherwise([&] { add(low.keys); });
        });
      }
    }
    return stored.read_all();
  }

  const FlashAttention& family_;
  const AttentionSchedule& schedule_;
  std::span<const View> operands_;
  At place_;
  std::pair<Tile, Tile> seen_;
  FlashAttention::MasksMatter masks_matter_{family_, operands_, place_[0]};
  LateScale late_scale_;
};

// With no keys at all the result is an empty sum, which is 0.
Tile quotient(const FlashAttention& family, const SoftmaxSums& sums, const Tile& key_count) {
  const Tile inverse = 1 / sums.row_sum;
  if (family.clears_nan) return select(sums.row_sum > 0, sums.values * inverse, 0.0f);
  return sums.values * select(family.may_see_nothing ? sums.row_sum == 0 : key_count == 0, 0.0f, inverse);
}

// A task for each query, unless there are no parts.
void combine_parts(const FlashAttention& family, int64_t width, int64_t at_once, const Invocation& call) {
  constexpr int64_t narrow = 32;
  const View& parts = call.operands.back();
  const Tile count = parts.extent(2);
  // Each task waits for the memory, so many parts are shared among more of them.
  const int64_t columns = at_once > narrow && width % narrow == 0 ? narrow : width;
  const At grid = {parts.extent(0), parts.extent(1), parts.extent(3), parts.extent(4) * minimum(count, 1),
                   width / columns};
  as_tasks(grid, [&](At at) {
    const View own = parts.permute({0, 1, 3, 4, 2, 5})[at[0]][at[1]][at[2]][at[3]];
    at.back() *= columns;
    SoftmaxSums sums = SoftmaxSums::of_no_keys(1, columns);
    for (const Tile& part : range(0, count, at_once)) {
      const SoftmaxSums next = {load(own, {part, int64_t{of_row_max}}, {at_once, 1}, Pad::lowest),
                                load(own, {part, int64_t{of_row_sum}}, {at_once, 1}),
                                load(own, {part, at.back() + int64_t{of_values}}, {at_once, columns})};
      sums.add(next.rows_added());
    }
    call.finish(at, reshape(quotient(family, sums, count), {1, 1, 1, 1, columns}));
  });
}

using Keep = std::function<void(const At& at, const SoftmaxSums& sums)>;

// A task for each of the first blocks of queries. `keep` gets its sums, and where its result lies.
void attend(const FlashAttention& family, const AttentionSchedule& schedule, const Invocation& call, const Tile& blocks,
            const Keep& keep_sums) {
  const View& q = call.operands[0];
  const At heads = {q.extent(0), q.extent(1), tiles_over(q.extent(2), schedule.heads)};
  for_blocks(heads, blocks, !family.sees_all_keys, [&](const At& task) {
    // Under bounds the last queries see the most keys, so their tasks go first, and the short ones even out the end.
    const Tile block = family.sees_all_keys ? task[3] : blocks - 1 - task[3];
    At at = {task[0], task[1], task[2] * schedule.heads, block * schedule.queries};
    const SoftmaxSums sums = Queries(family, schedule, call.operands, at).over_all_keys();
    at.emplace_back(int64_t{0});
    call.finish(at, reshape(quotient(family, sums, call.operands[1].extent(3)),
                            {1, 1, schedule.heads, schedule.queries, schedule.width}));
    keep_sums(at, sums);
  });
}

// Tall tasks share the copying of each block of keys among more queries, and low ones give more threads work. A few
// heights serve all lengths.
Shape heights_for(const RowAxis& queries) {
  if (queries.extent > band_height) return {tallest_task, band_height};
  if (queries.fixed) return {std::max<int64_t>(queries.extent, 1)};
  return {queries.extent == 1 ? 1 : queries.extent <= 8 ? 8 : band_height};
}

// For either kernel: the last three axes of both results are the heads in a group, the queries and the columns. About
// half the keys are seen, as under a causal mask. Each costs a row of both matmuls, and each task a copy of it and its
// value, which takes about a load, a shuffle and a store for each vector.
Candidates<AttentionSchedule> on_processor(const Problem& problem, const Target& target) {
  constexpr double cycles_to_copy_a_vector = 3;
  const RowAxis &group = problem.result.end()[-3], &queries = problem.result.end()[-2];
  const Shape &q = problem.operands[0].shape, &v = problem.operands[2].shape;
  const auto heads = double(element_count(std::span(q).first(3)));
  const int64_t seen = v[2] - std::min(queries.extent, v[2]) / 2, columns = q[4] + v[3];
  Candidates<AttentionSchedule> found;
  for (const int64_t height : heights_for(queries)) {
    AttentionSchedule schedule{.queries = height, .keys = keys_in_block, .depth = q[4], .width = v[3]};
    if (group.fixed && group.extent * height <= most_shared_rows) schedule.heads = group.extent;
    const double tasks = heads / double(schedule.heads) * double(ceil_div(queries.extent, height));
    const double cycles =
        product_cycles(heads * double(queries.extent), columns, seen, std::min(height, band_height), target) +
        tasks * double(seen) * vectors_in(columns, target) * cycles_to_copy_a_vector;
    Shape tile = {schedule.heads, height, problem.result.back().extent};
    tile.insert(tile.begin(), problem.result.size() - tile.size(), 1);
    found.emplace_back(schedule, work_in_tiles(problem.result, tile, cycles));
  }
  return found;
}

}  // namespace

Tile FlashAttention::capped(const Tile& products) const {
  const Tile scaled = products * float(scale);
  return softcap > 0 ? tanh(scaled / float(softcap)) * float(softcap) : scaled;
}

Tile FlashAttention::masked(const Tile& scores, const Tile& mask) const {
  return mask.dtype() == boolean ? select(mask, scores, float(mask_value)) : scores + cast(mask, f32);
}

FlashAttention::MasksMatter::MasksMatter(const FlashAttention& family, std::span<const View> operands,
                                         const Tile& sequence)
    : has_masks_(family.masks > 0) {
  if (family.may_skip_masks) flag_ = load(operands[first_mask + family.masks], {sequence}, {}) != 0;
}

void FlashAttention::MasksMatter::then(const std::function<void()>& body) const {
  if (flag_) when(*flag_, body);
  else if (has_masks_) body();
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

// Each of a GPU's resident blocks takes every nth task. So the tasks of a few heads are put in order of length, which
// leaves their keys room in the cache, and are dealt out forwards and backwards in turn.
void for_blocks(At heads, const Tile& blocks, bool differ, const Visit& visit, int64_t at_once) {
  if (!differ || target().kind != DeviceKind::gpu) {
    heads.push_back(blocks);
    return as_tasks(heads, visit);
  }
  Tile all_heads = int64_t{1};
  for (const Tile& extent : heads) all_heads *= extent;
  const int64_t round = target().clusters * at_once;
  const Tile count = all_heads * blocks;
  as_tasks({count}, [&](const At& task) {
    const Tile round_start = task[0] / round * round,
               goes_back = (task[0] / round % 2 == 1) & (round_start + round <= count);
    const Tile dealt = select(goes_back, 2 * round_start + (round - 1) - task[0], task[0]);
    const Tile together = (2 * round - 1) / blocks + 1, first = dealt / (together * blocks) * together;
    const Tile here = minimum(together, all_heads - first), within = dealt - first * blocks;
    At at(heads.size() + 1, within / here);
    Tile head = first + within % here;
    for (size_t axis = heads.size(); axis-- > 0; head /= heads[axis]) at[axis] = head % heads[axis];
    visit(at);
  });
}

std::string AttentionSchedule::text() const {
  return fmt::format("online softmax, blocks of {} x {}{}", heads * queries, keys, is_pipelined ? ", pipelined" : "");
}

Candidates<AttentionSchedule> FlashAttention::candidates(const Problem& problem, const Target& target) {
  return on_processor(problem, target);
}

Candidates<AttentionSchedule> AttentionParts::candidates(const Problem& problem, const Target& target) {
  return on_processor(problem, target);
}

void FlashAttention::trace(const AttentionSchedule& schedule, const Invocation& call) const {
  const View& q = call.operands[0];
  Tile query_blocks = tiles_over(q.extent(3), schedule.queries);
  if (has_parts) {
    combine_parts(*this, schedule.width, schedule.parts, call);
    query_blocks = select(call.operands.back().extent(2) > 0, int64_t{0}, query_blocks);
  }
  attend(*this, schedule, call, query_blocks, [](const At& /*at*/, const SoftmaxSums& /*sums*/) {});
}

void TrainingAttention::trace(const AttentionSchedule& schedule, const Invocation& call) const {
  const Tile blocks = tiles_over(call.operands[0].extent(3), schedule.queries);
  attend(forward, schedule, call, blocks, [&](const At& at, const SoftmaxSums& sums) {
    const auto keep_row = [&](int64_t row, const Tile& values) {
      store(call.operands.back(), {at[0], at[1], at[2], row, at[3]},
            reshape(select(sums.row_sum == 0, 0.0f, values), {schedule.heads, 1, schedule.queries}));
    };
    const Tile shift = sums.row_max + log(sums.row_sum);
    keep_row(0, shift);
    keep_row(1, exp(shift - sums.row_max) / sums.row_sum);
  });
}

void AttentionParts::trace(const AttentionSchedule& schedule, const Invocation& call) const {
  const View& result = call.result;
  const At grid = {result.extent(0), result.extent(1), result.extent(2), tiles_over(result.extent(3), schedule.heads),
                   tiles_over(result.extent(4), schedule.queries)};
  as_tasks(grid, [&](const At& task) {
    const Tile head = task[3] * schedule.heads, query = task[4] * schedule.queries;
    const SoftmaxSums sums = Queries(forward, schedule, call.operands, {task[0], task[1], head, query})
                                 .over_part(task[2] * forward.part_length());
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
