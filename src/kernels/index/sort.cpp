// Sort is a merge sort on tiles. An element's place in a tile is the number of others that go before it.

#include "kernels/index/sort.hpp"

#include "base/dtype.hpp"
#include "kernels/index/tournament.hpp"
#include "kernels/loops.hpp"
#include "kernels/reduce/reduction.hpp"

namespace tegula::kernels {
namespace {

constexpr std::int64_t run = 32;
// How many elements of a row one task enters in a tournament.
constexpr std::int64_t entries_per_task = 8192;
constexpr std::int64_t longest_short_row = 16, short_rows = 64;

Tile down(const Tile& x) { return reshape(x, {run, 1}); }
Tile count_down(const Tile& mask) { return cast(sum(cast(mask, i32), 0), i64); }

// Keys, and the positions that they came from.
struct Entries {
  View keys, positions;

  Entries operator[](const Tile& index) const { return {keys[index], positions[index]}; }
  Entries part(const Tile& start, const Tile& count) const {
    return {keys.slice({start}, {count}), positions.slice({start}, {count})};
  }
  void put(const Tile& places, const Tile& new_keys, const Tile& new_positions) const {
    scatter(keys, {places}, new_keys);
    scatter(positions, {places}, new_positions);
  }
};

// Of equal keys, those of `a` go first. Whatever lies past a run's end is placed past the end of `to`.
void merge(const Entries& a, const Entries& b, const Entries& to) {
  Tile taken = std::int64_t{0};  // from a
  for (const Tile& done : range(0, to.keys.extent(0), run)) {
    const Tile from_b = done - taken;
    const Tile left = load(a.keys, {taken}, {run}, Pad::highest), right = load(b.keys, {from_b}, {run}, Pad::highest);
    const Tile is_left = valid(a.keys, {taken}, {run});
    const Tile left_places = select(is_left, iota({run}, 0) + count_down(down(right) < left), run);
    const Tile right_places = iota({run}, 0) + minimum(count_down(down(left) <= right), a.keys.extent(0) - taken);
    const Entries next = to.part(done, run);
    next.put(left_places, left, load(a.positions, {taken}, {run}));
    next.put(right_places, right, load(b.positions, {from_b}, {run}));
    taken += count(left_places < run, 0);
  }
}

// Rows that are shorter than a vector go side by side, one in each lane. An element's rank is how many go before it.
void take_from_short_rows(const Shape& tile, bool descending, const Invocation& call) {
  const Input& x = call.inputs[0];
  const View& sources = call.operands[1];
  const int64_t rows = tile[0], length = tile[1];
  for (const auto& [task] : tasks({tiles_over(x.extent(0), rows)})) {
    const Tile first = task * rows, rising = sort_keys(x.permute({1, 0}).load({0, first}, {length, rows}));
    const Tile keys = descending ? ~rising : rising, place = cast(iota({length, 1}, 0), i32);
    Tile rank = zeros({length, rows}, i32);
    for (int64_t other = 0; other < length; ++other) {
      const Tile theirs = slice(keys, {other, 0}, {1, rows});
      rank += cast(select(other < place, theirs <= keys, theirs < keys), i32);
    }
    for (const Tile& wanted : range(sources.extent(1))) {
      const Tile found = reshape(cast(sum(select(rank == cast(wanted, i32), place, 0), 0), i64), {rows, 1});
      store(sources, {first, wanted}, found);
      call.finish({first, wanted}, x.gather({first + iota({rows, 1}, 0), found}));
    }
  }
}

}  // namespace

Shape Sort::tile(const Problem& /*problem*/) { return {1, run}; }

void Sort::trace(const Shape& tile, const Invocation& call) const {
  const Input& x = call.inputs[0];
  const View &sources = call.operands[1], &keys = call.operands[2], &positions = call.operands[3];
  const Tile length = x.extent(1);
  const Entries all = {keys, positions};
  for (const auto& [row, first] : tiles(x.extents(), {1, run})) {
    const Tile rising = sort_keys(x.load({row, first}, {run})), lane = iota({run}, 0);
    const Tile greatest = literal(highest(rising.dtype()), rising.dtype());
    const Tile key = select(valid(x.extents(), {row, first}, {run}), descending ? ~rising : rising, greatest);
    const Tile goes_before = select(down(lane) < lane, down(key) <= key, down(key) < key);
    all[row][0].part(first, run).put(count_down(goes_before), key, first + lane);
  }
  for (const auto& [row] : tasks({x.extent(0)})) {
    Tile side = std::int64_t{0}, width = run;
    const auto pass = [&] {
      const auto sorted_run = [&](const Tile& half, const Tile& start, const Tile& span) {
        return all[row][half].part(start, minimum(span, length - start));
      };
      for (const Tile& start : range(0, length, 2 * width))
        merge(sorted_run(side, start, width), sorted_run(side, start + width, width),
              sorted_run(1 - side, start, 2 * width));
      side = 1 - side;
      width *= 2;
    };
    loop_while([&] { return width < length; }, pass);
    for (const Tile& first : range(0, length, run)) {
      const Tile found = load(all[row][side].positions, {first}, {run});
      store(sources, {row, first}, found);
      call.finish({row, first}, reshape(x.gather({row, found}), tile));
    }
  }
}

Shape TopK::tile(const Problem& problem) {
  const RowAxis length = problem.depth();
  const bool is_short = length.fixed && length.extent > 0 && length.extent <= longest_short_row;
  return is_short ? Shape{short_rows, length.extent} : Shape{1, run};
}

void TopK::trace(const Shape& tile, const Invocation& call) const {
  if (tile[0] > 1 && target().kind == DeviceKind::cpu) return take_from_short_rows(tile, descending, call);
  const Input& x = call.inputs[0];
  const View &sources = call.operands[1], &keys = call.operands[2], &winners = call.operands[3];
  const auto tournament_of = [&](const Tile& row) {
    return Tournament(keys[row], winners[row], x.extent(1), [&, row](const Tile& first) {
      const Tile rising = sort_keys(x.load({row, first}, {Tournament::fan_in}));
      return descending ? rising : ~rising;
    });
  };
  for (const auto& [row, first] : tiles(x.extents(), {1, entries_per_task}))
    tournament_of(row).enter(first, entries_per_task);
  for (const auto& [row] : tasks({x.extent(0)})) {
    Tournament tournament = tournament_of(row);
    tournament.play();
    for (const Tile& first : range(0, sources.extent(1), run)) {
      Tile found = zeros({run}, i64);
      for (const Tile& place : range(minimum(sources.extent(1) - first, run)))
        found = select(iota({run}, 0) == place, tournament.take(), found);
      store(sources, {row, first}, found);
      call.finish({row, first}, reshape(x.gather({row, found}), {1, run}));
    }
  }
}

}  // namespace tegula::kernels
