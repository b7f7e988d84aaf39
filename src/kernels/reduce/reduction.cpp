#include "kernels/reduce/reduction.hpp"

#include <bit>

#include "base/dtype.hpp"

namespace tegula::kernels {

Tile identity_of(Reduction reduction, DType type) {
  if (reduction == Reduction::sum || reduction == Reduction::product)
    return full({}, reduction == Reduction::sum ? 0 : 1, type);
  return literal(reduction == Reduction::min ? highest(type) : lowest(type), type);
}

Tile combine(Reduction reduction, const Tile& a, const Tile& b) {
  switch (reduction) {
    case Reduction::sum: return a + b;
    case Reduction::product: return a * b;
    case Reduction::min: return minimum(a, b);
    default: return maximum(a, b);
  }
}

Tile literal(std::int64_t word, DType type) {
  if (is_float(type)) return full({}, to_double(word), type);
  if (type == boolean) return word != 0;
  return type == u64 ? Tile(std::bit_cast<std::uint64_t>(word)) : full({}, word, type);
}

}  // namespace tegula::kernels
