#include "kernels/index/tournament.hpp"

#include <limits>
#include <utility>

#include "base/dtype.hpp"
#include "kernels/loops.hpp"
#include "kernels/reduce/reduction.hpp"

namespace tegula::kernels {
namespace {

// The winner of a node with no elements left. It loses a tie with any real block.
constexpr std::int32_t nobody = std::numeric_limits<std::int32_t>::max();

Tile least_key(DType type) { return literal(lowest(type), type); }

}  // namespace

DType sort_key_type(DType type) { return size_of(type) == 8 ? i64 : i32; }

Tile sort_keys(const Tile& x) {
  const DType type = sort_key_type(x.dtype());
  const Tile greatest = literal(highest(type), type);
  if (x.dtype() == u32 || x.dtype() == u64) return bitcast(x, type) ^ ~greatest;
  if (!is_float(x.dtype())) return cast(x, type);
  const Tile wide = is_half(x.dtype()) ? cast(x, f32) : x, magnitude = bitcast(wide, type) & greatest;
  return select(wide != wide, greatest, select(wide < 0, -magnitude, magnitude));
}

Tournament::Tournament(const View& keys, const View& winners, const Tile& length, Keys keys_at)
    : keys_(keys), winners_(winners), length_(length), keys_at_(std::move(keys_at)) {}

Tile Tournament::blocks() const { return tiles_over(length_, fan_in); }

void Tournament::put(const Tile& place, const Node& node) const {
  store(keys_, {place}, node.key);
  store(winners_, {place}, node.winner);
}

Tournament::Node Tournament::best_of(const Tile& level, const Tile& count, const Tile& first) const {
  const Tile keys = load(keys_.slice({level}, {count}), {first}, {fan_in}, Pad::lowest);
  const Tile winners = load(winners_.slice({level}, {count}), {first}, {fan_in}, nobody);
  const Tile best = max(keys, 0);
  return {best, min(select(keys == best, winners, nobody), 0)};
}

void Tournament::enter(const Tile& first, const Tile& count) const {
  for (const Tile& start : range(first, minimum(first + count, length_), fan_in)) {
    const Tile exists = cast(iota({fan_in}, 0), i32) < cast(minimum(length_ - start, fan_in), i32);
    put(start / fan_in, {max(select(exists, keys_at_(start), least_key(keys_.dtype())), 0), cast(start / fan_in, i32)});
  }
}

void Tournament::play() {
  Tile level = std::int64_t{0}, count = blocks();
  const auto fill_next_level = [&] {
    for (const Tile& first : range(0, count, fan_in)) put(level + count + first / fan_in, best_of(level, count, first));
    level += count;
    count = tiles_over(count, fan_in);
  };
  loop_while([&] { return count > 1; }, fill_next_level);
  root_ = {keys_(level), winners_(level)};
  last_key_ = literal(highest(keys_.dtype()), keys_.dtype());
  last_position_ = std::int64_t{-1};
}

Tile Tournament::take() {
  const Tile first = cast(root_.winner, i64) * fan_in, lane = cast(iota({fan_in}, 0), i32), keys = keys_at_(first);
  const Tile exists = lane < cast(minimum(length_ - first, fan_in), i32);
  // An equal key may have been taken from this block already.
  const Tile last_lane = cast(select(root_.key == last_key_, maximum(last_position_ - first, -1), -1), i32);
  const Tile ties = exists & (keys == root_.key), own_lane = min(select(ties & (lane > last_lane), lane, nobody), 0);
  const Tile is_left = (exists & (keys < root_.key)) | (ties & (lane > own_lane));
  last_key_ = root_.key;
  last_position_ = first + cast(own_lane, i64);

  Tile level = std::int64_t{0}, count = blocks(), place = cast(root_.winner, i64);
  root_ = {max(select(is_left, keys, least_key(keys_.dtype())), 0), min(select(is_left, root_.winner, nobody), 0)};
  const auto replay_level = [&] {
    put(level + place, root_);
    place = place / fan_in;
    root_ = best_of(level, count, place * fan_in);
    level += count;
    count = tiles_over(count, fan_in);
  };
  loop_while([&] { return count > 1; }, replay_level);
  return last_position_;
}

}  // namespace tegula::kernels
