#include "kernels/conv/zero_pad.hpp"

#include <bit>

#include "base/shape.hpp"

namespace tegula::kernels {

Shape ZeroPad::tile(const Problem& problem) {
  constexpr int64_t elements = 1024;
  Shape tile(problem.result.size(), 1);
  for (size_t axis = tile.size(); axis-- > 1;) {
    const RowAxis& own = problem.result[axis];
    const int64_t limit = elements / element_count(tile);
    tile[axis] = own.fixed ? std::min(limit, static_cast<int64_t>(std::bit_ceil<uint64_t>(own.extent))) : limit;
  }
  return tile;
}

void ZeroPad::trace(const Shape& tile, const Invocation& call) {
  for (const At& at : tiles(call.result, tile))
    call.finish(at, call.inputs[0].load({at[0], at[1] - call.pad[0], at[2] - call.pad[1], at[3]}, tile));
}

}  // namespace tegula::kernels
