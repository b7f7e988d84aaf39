#include "kernels/summation.hpp"

#include <algorithm>
#include <limits>

#include "base/dtype.hpp"

namespace tegula::kernels {

CompensatedSum::CompensatedSum(const Tile& initial)
    : total_(initial), excess_(zeros(initial.shape(), initial.dtype())) {}

void CompensatedSum::add(const Tile& term) {
  const Tile next = with(term);
  if (is_float(next.dtype())) {
    const Tile excess = (next - total_) - (term - excess_);
    // An infinite total has none, where the formula would turn it into NaN.
    excess_ = select(abs(excess) < std::numeric_limits<double>::infinity(), excess, 0);
  }
  total_ = next;
}

Tile CompensatedSum::with(const Tile& term) const { return total_ + (is_float(term.dtype()) ? term - excess_ : term); }

void accumulate(Tile& sum, const Tile& end, int64_t step, int64_t block, const std::function<void(const Tile&)>& add) {
  if (block == 0) {
    for (const Tile& offset : range(0, end, step)) add(offset);
    return;
  }
  CompensatedSum blocks(sum);
  for (const Tile& first : range(0, end, block)) {
    sum = 0;
    for (const Tile& offset : range(0, minimum(end - first, block), step)) add(first + offset);
    blocks.add(sum);
  }
  sum = blocks.total();
}

int64_t taps_in_block(int64_t taps, int64_t terms_each, DType type) {
  if (!is_float(type) || taps * terms_each <= longest_window_sum) return 0;
  return std::max<int64_t>(terms_in_block / terms_each, 1);
}

void sum_over_window(Tile& sum, const std::array<int64_t, 2>& window, int64_t terms_each,
                     const std::function<void(const Tile&, const Tile&)>& add) {
  const int64_t taps = window[0] * window[1];
  if (const int64_t block = taps_in_block(taps, terms_each, sum.dtype()); block != 0)
    return accumulate(sum, taps, 1, block, [&](const Tile& tap) { add(tap / window[1], tap % window[1]); });
  for (const Tile& down : range(window[0]))
    for (const Tile& across : range(window[1])) add(down, across);
}

}  // namespace tegula::kernels
