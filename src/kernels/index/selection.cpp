#include "kernels/index/selection.hpp"

#include <limits>

#include "tegula/control.hpp"

namespace tegula::kernels {
namespace {

constexpr std::int64_t run = 64;

// Adds the values where the mask holds to a list of this length.
void append(const View& list, Tile& length, const Tile& mask, const Tile& values) {
  const Tile ones = cast(mask, i32), count = cast(sum(ones, 0), i64);
  when(count > 0, [&] { scatter(list, {select(mask, length + cast(prefix_sum(ones, 0), i64) - 1, -1)}, values); });
  length += count;
}

// Whether each of the others overlaps this box too much.
Tile overlaps(const View& boxes, const Tile& others, const Tile& box, const Tile& limit) {
  const auto theirs = [&](int row) { return gather(boxes[row], {others}); };
  const auto shared = [&](int axis) {
    return minimum(theirs(axis + 2), boxes(axis + 2, box)) - maximum(theirs(axis), boxes(axis, box));
  };
  const Tile height = shared(0), width = shared(1);
  const Tile common = select((height > 0) & (width > 0), height * width, 0);
  return (common > 0) & (common / (theirs(4) + boxes(4, box) - common) > limit);
}

// Of the first `length` candidates, which are in rising order.
Tile best_of(const View& candidates, const Tile& length, const View& scores) {
  Tile best = full({}, -1, i64), best_score = zeros({}, f32);
  for (const Tile& first : range(0, length, run)) {
    // What hangs over repeats the last.
    const Tile own = gather(candidates, {minimum(first + iota({run}, 0), length - 1)}), score = gather(scores, {own});
    const Tile highest = max(score, 0), is_better = (best < 0) | (highest > best_score);
    best = select(is_better, min(select(score == highest, own, scores.extent(0)), 0), best);
    best_score = select(is_better, highest, best_score);
  }
  return best;
}

}  // namespace

Shape Compaction::tile(const Problem& /*problem*/) { return {run}; }

void Compaction::trace(const Shape& tile, const Invocation& call) {
  const View &positions = call.operands[0], &x = call.operands[1];
  Tile found = zeros({}, i64);
  for (const Tile& first : range(0, x.extent(0), run))
    append(positions, found, cast(load(x, {first}, tile), boolean), first + iota(tile, 0));
}

Shape Suppression::tile(const Problem& /*problem*/) { return {1, 1, run}; }

void Suppression::trace(const Shape& /*tile*/, const Invocation& call) {
  const View &chosen = call.operands[0], &boxes = call.operands[1], &scores = call.operands[2];
  const View &most = call.operands[3], &overlap = call.operands[4], &threshold = call.operands[5];
  const View& scratch = call.operands[6];
  for (const auto& [image, kind] : tasks({scores.extent(0), scores.extent(1)})) {
    const View own_scores = scores[image][kind], candidates = scratch[image][kind];
    for (const Tile& first : range(0, chosen.extent(2), run)) store(chosen, {image, kind, first}, full({run}, -1, i64));
    Tile left = zeros({}, i64);
    for (const Tile& first : range(0, scores.extent(2), run)) {
      const Tile score = load(own_scores, {first}, {run}, std::numeric_limits<float>::quiet_NaN());
      const Tile is_number = score >= -std::numeric_limits<float>::infinity();
      append(candidates, left, is_number & !(score <= threshold(0)), first + iota({run}, 0));
    }
    for (const Tile& place : range(minimum(most(0), scores.extent(2)))) {
      break_if(left == 0);
      const Tile best = best_of(candidates, left, own_scores);
      store(chosen, {image, kind, place}, best);
      Tile kept = zeros({}, i64);
      for (const Tile& first : range(0, left, run)) {
        const Tile others = load(candidates.slice({0}, {left}), {first}, {run}, best);
        append(candidates, kept, (others != best) & !overlaps(boxes[image], others, best, overlap(0)), others);
      }
      left = kept;
    }
  }
}

}  // namespace tegula::kernels
