#include "kernels/pool/roi_align.hpp"

#include <limits>

#include "kernels/loops.hpp"
#include "tegula/reports.hpp"

namespace tegula::kernels {
namespace {

constexpr std::int64_t channels = 64;
// Along one axis of a bin. It keeps a wild region from running for ever.
constexpr std::int64_t most_samples = 4096;

// The two pixels around a position along one axis. A position more than a pixel outside has no weight.
struct Neighbours {
  Neighbours(const Tile& position, const Tile& extent) {
    const DType type = position.dtype();
    const Tile inside = minimum(maximum(position, 0), cast(extent - 1, type)), share = inside - floor(inside);
    const Tile counts = (position >= -1) & (position <= cast(extent, type));
    indices = {cast(inside, i64), minimum(cast(inside, i64) + 1, extent - 1)};
    weights = {select(counts, 1 - share, 0), select(counts, share, 0)};
  }

  std::vector<Tile> indices, weights;
};

}  // namespace

Shape RoiAlign::tile(const Problem& /*problem*/) { return {1, 1, 1, channels}; }

void RoiAlign::trace(const Shape& tile, const Invocation& call) const {
  const View &x = call.operands[0], &images = call.operands[1];
  const View &starts = call.operands[2], &bins = call.operands[3], &samples = call.operands[4];
  const DType type = x.dtype();
  for (const At& at : tiles(call.result, tile)) {
    const Tile region = at[0], image = images(region), across = samples(region, 0), down = samples(region, 1);
    check((image >= 0) & (image < x.extent(0)), "an index is out of range");
    check(maximum(across, down) <= most_samples, "a region has more than 4096 samples along one side of a bin");
    const auto neighbours = [&](int coordinate, const Tile& sample) {
      const Tile bin = bins(region, coordinate),
                 start = starts(region, coordinate) + cast(at[2 - coordinate], type) * bin;
      return Neighbours(start + (cast(sample, type) + 0.5) * bin / cast(samples(region, coordinate), type),
                        x.extent(2 - coordinate));
    };
    Tile total = full({channels}, takes_maximum ? -std::numeric_limits<double>::infinity() : 0.0, type);
    for (const Tile& row : range(minimum(down, most_samples))) {
      const Neighbours rows = neighbours(1, row);
      for (const Tile& column : range(minimum(across, most_samples))) {
        const Neighbours columns = neighbours(0, column);
        for (const size_t corner : {0, 1, 2, 3}) {
          const Tile term = load(x, {image, rows.indices[corner / 2], columns.indices[corner % 2], at[3]}, {channels}) *
                            (rows.weights[corner / 2] * columns.weights[corner % 2]);
          total = takes_maximum ? maximum(total, term) : total + term;
        }
      }
    }
    call.finish(
        at,
        reshape(select((across > 0) & (down > 0), takes_maximum ? total : total / cast(across * down, type), 0), tile));
  }
}

}  // namespace tegula::kernels
