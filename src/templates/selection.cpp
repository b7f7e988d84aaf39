#include "templates/selection.hpp"

#include "tegula/control.hpp"

namespace tegula::templates {
namespace {

constexpr std::int64_t run = 64;

// Whether each box of a run overlaps this one too much.
Tile overlaps(const View& boxes, const Tile& first, const Tile& box, const Tile& limit) {
  const auto others = [&](int row) { return load(boxes, {row, first}, {run}); };
  const auto shared = [&](int axis) {
    return minimum(others(axis + 2), boxes(axis + 2, box)) - maximum(others(axis), boxes(axis, box));
  };
  const Tile height = shared(0), width = shared(1);
  const Tile common = select((height > 0) & (width > 0), height * width, 0);
  return (common > 0) & (common / (others(4) + boxes(4, box) - common) > limit);
}

}  // namespace

Kernel compaction() {
  return {"compaction", [](In mask, Out positions, Out total) {
            const Tile length = mask.extent(0);
            Tile found = zeros({}, i64);
            for (const Tile& first : range(0, length, run)) {
              const Tile holds = load(mask, {first}, {run}), own = first + iota({run}, 0);
              const Tile sums = prefix_sum(cast(holds, i32), 0), so_far = found + cast(sums, i64);
              // The others fill the rest from its end, and what hangs over is not written.
              scatter(positions, {select(holds, so_far - 1, select(own < length, length - 1 - own + so_far, -1))}, own);
              found += cast(max(sums, 0), i64);
            }
            store(total, {0}, found);
          }};
}

Kernel suppression() {
  return {"suppression", [](In boxes, In scores, In most, In overlap, InOut alive, InOut chosen) {
            const Tile length = scores.extent(2);
            for (const auto& [image, kind] : tasks({scores.extent(0), scores.extent(1)})) {
              for (const Tile& first : range(0, chosen.extent(2), run))
                store(chosen, {image, kind, first}, full({run}, -1, i64));
              for (const Tile& first : range(0, length, run)) {
                const Tile score = load(scores, {image, kind, first}, {run});
                store(alive, {image, kind, first}, score == score);  // NOLINT(misc-redundant-expression)
              }
              // Outside the boxes there is one of no size, which overlaps nothing.
              Tile last = full({}, -1, i64);
              for (const Tile& place : range(minimum(most(0), length))) {
                Tile best = zeros({run}, f32), best_box = full({run}, -1, i64);
                for (const Tile& first : range(0, length, run)) {
                  const Tile own = first + iota({run}, 0), score = load(scores, {image, kind, first}, {run});
                  const Tile stays = load(alive, {image, kind, first}, {run}) & (own != last) &
                                     !overlaps(boxes[image], first, last, overlap(0));
                  store(alive, {image, kind, first}, stays);
                  const Tile is_better = stays & ((best_box < 0) | (score > best));
                  best = select(is_better, score, best);
                  best_box = select(is_better, own, best_box);
                }
                const Tile highest = max(select(best_box < 0, min(best, 0), best), 0);
                last = min(select((best_box >= 0) & (best == highest), best_box, length), 0);
                break_if(last == length);
                store(chosen, {image, kind, place}, last);
              }
            }
          }};
}

}  // namespace tegula::templates
