#include "kernels/index/selection.hpp"

#include <limits>

#include "kernels/index/tournament.hpp"
#include "tegula/control.hpp"

namespace tegula::kernels {
namespace {

constexpr std::int64_t scanned_run = 64;

// Adds the values where the mask holds to a list of this length.
void append(const View& list, Tile& length, const Tile& mask, const Tile& values) {
  const Tile ones = cast(mask, i32), count = cast(sum(ones, 0), i64);
  when(count > 0, [&] { scatter(list, {select(mask, length + cast(prefix_sum(ones, 0), i64) - 1, -1)}, values); });
  length += count;
}

// The least y and x of a box, the greatest, and its area.
constexpr int box_fields = 5;

// Only the boxes that are taken need these, and those are few.
std::vector<Tile> fields_of(const View& box, bool is_centred) {
  std::vector<Tile> lows, highs, sides;
  for (int axis = 0; axis < 2; ++axis) {
    const Tile first = box(axis), second = box(axis + 2);
    lows.push_back(is_centred ? first - second / 2 : minimum(first, second));
    highs.push_back(is_centred ? first + second / 2 : maximum(first, second));
    sides.push_back(is_centred ? second : highs.back() - lows.back());
  }
  return {lows[0], lows[1], highs[0], highs[1], sides[0] * sides[1]};
}

// Whether the box overlaps any of the first `length` of the others too much.
Tile overlaps_any(const View& others, const Tile& length, const std::vector<Tile>& box, const Tile& limit) {
  Tile found = false;
  for (const Tile& first : range(0, length, scanned_run)) {
    // What hangs over is a box with no area.
    const auto theirs = [&](int field) { return load(others[field].slice({0}, {length}), {first}, {scanned_run}); };
    const auto shared = [&](int axis) {
      return minimum(theirs(axis + 2), box[axis + 2]) - maximum(theirs(axis), box[axis]);
    };
    const Tile height = shared(0), width = shared(1);
    const Tile common = select((height > 0) & (width > 0), height * width, 0);
    found = max(cast((common > 0) & (common / (theirs(4) + box[4] - common) > limit), i32), 0) > 0;
    break_if(found);
  }
  return found;
}

}  // namespace

Shape Compaction::tile(const Problem& /*problem*/) { return {scanned_run}; }

void Compaction::trace(const Shape& tile, const Invocation& call) {
  const View& positions = call.operands[0];
  const Input& x = call.inputs[1];
  Tile found = zeros({}, i64);
  for (const Tile& first : range(0, x.extent(0), scanned_run))
    append(positions, found, cast(x.load({first}, tile), boolean), first + iota(tile, 0));
}

Shape Suppression::tile(const Problem& /*problem*/) { return {1, 1, scanned_run}; }

void Suppression::trace(const Shape& /*tile*/, const Invocation& call) const {
  const View &chosen = call.operands[0], &boxes = call.operands[1];
  const Input& scores = call.inputs[2];
  const View &most = call.operands[3], &overlap = call.operands[4], &threshold = call.operands[5];
  const View &keys = call.operands[6], &winners = call.operands[7], &chosen_boxes = call.operands[8];
  const Tile length = scores.extent(2);
  for (const auto& [image, kind] : tasks({scores.extent(0), scores.extent(1)})) {
    const Input own_scores = scores[image][kind];
    const View own_boxes = boxes[image], kept_boxes = chosen_boxes[image][kind];
    for (const Tile& first : range(0, chosen.extent(2), scanned_run))
      store(chosen, {image, kind, first}, full({scanned_run}, -1, i64));
    Tournament candidates(keys[image][kind], winners[image][kind], length, [&](const Tile& first) {
      const Tile score = own_scores.load({first}, {Tournament::fan_in});
      return select(score == score, sort_keys(score), std::numeric_limits<std::int32_t>::min());
    });
    candidates.enter(0, length);
    candidates.play();
    Tile kept = zeros({}, i64);
    for ([[maybe_unused]] const Tile& turn : range(length)) {
      break_if(kept >= most(0));
      const Tile best = candidates.take(), score = own_scores.load({best}, {});
      break_if((score != score) | (score <= threshold(0)));
      const std::vector<Tile> box = fields_of(own_boxes[best], are_centred);
      const auto keep_box = [&, &image = image, &kind = kind] {
        store(chosen, {image, kind, kept}, best);
        for (int field = 0; field < box_fields; ++field) store(kept_boxes, {field, kept}, box[field]);
        kept += 1;
      };
      when(!overlaps_any(kept_boxes, kept, box, overlap(0)), keep_box);
    }
  }
}

}  // namespace tegula::kernels
