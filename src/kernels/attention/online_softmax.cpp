#include "kernels/attention/online_softmax.hpp"

#include "base/dtype.hpp"
#include "kernels/matmul/tiling.hpp"

namespace tegula::kernels {
namespace {

// What is subtracted from the scores. While all of a row is masked, its sums stay 0.
Tile shift_for(const Tile& row_max) { return select(row_max == -infinity, 0.0f, row_max); }

}  // namespace

SoftmaxStep softmax_step(const Tile& earlier_max, const Tile& scores, const LateScale& scale) {
  const auto weight = [&](const Tile& gap) { return exp(scale ? gap * *scale : gap); };
  const Tile row_max = maximum(earlier_max, max(scores, 1, keep)), shift = shift_for(row_max);
  return {row_max, weight(earlier_max - shift), weight(scores - shift)};
}

// Summing each block by itself keeps a long row accurate, but a GPU has no registers for a second tile of sums.
Tile add_weighted(const Tile& sums, const Tile& weights, const Tile& operand) {
  if (target().kind == DeviceKind::gpu) return mma(cast(weights, operand.dtype()), operand, sums);
  const Tile factor = target().has_matrix_unit(operand.dtype()) ? cast(weights, operand.dtype()) : weights;
  return sums + multiply_add(factor, operand, zeros(sums.shape(), f32));
}

SoftmaxSums SoftmaxSums::of_no_keys(int64_t rows, int64_t width) {
  return {full({rows, 1}, -infinity, f32), zeros({rows, 1}, f32), zeros({rows, width}, f32)};
}

void SoftmaxSums::add_block(const Tile& scores, const Tile& block_values, const LateScale& scale) {
  const auto [next_max, rescale, probs] = softmax_step(row_max, scores, scale);
  row_sum = fma(row_sum, rescale, sum(probs, 1, keep));
  values = add_weighted(values * rescale, probs, block_values);
  row_max = next_max;
}

void SoftmaxSums::add(const SoftmaxSums& other) {
  const Tile next_max = maximum(row_max, other.row_max), shift = shift_for(next_max);
  const Tile rescale = exp(row_max - shift), rescale_other = exp(other.row_max - shift);
  row_sum = fma(row_sum, rescale, other.row_sum * rescale_other);
  values = fma(values, rescale, other.values * rescale_other);
  row_max = next_max;
}

SoftmaxSums SoftmaxSums::rows_added() const {
  if (row_max.shape()[0] == 1) return *this;
  const Tile greatest = max(row_max, 0, keep), rescale = exp(row_max - shift_for(greatest));
  return {greatest, sum(row_sum * rescale, 0, keep), sum(values * rescale, 0, keep)};
}

StoredSums::StoredSums(int64_t rows, int64_t width, const Tile& count)
    : rows_(rows),
      width_(width),
      row_max_(Scratch({rows}, f32).slice({0}, {count})),
      row_sum_(Scratch({rows}, f32).slice({0}, {count})),
      values_(Scratch({rows, width}, f32).slice({0, 0}, {count, width})) {
  write(int64_t{0}, SoftmaxSums::of_no_keys(rows, width));
}

SoftmaxSums StoredSums::read(const Tile& first, int64_t rows) const {
  const auto column = [&](const View& list) { return reshape(load(list, {first}, {rows}), {rows, 1}); };
  return {column(row_max_), column(row_sum_), load(values_, {first, 0}, {rows, width_})};
}

void StoredSums::write(const Tile& first, const SoftmaxSums& sums) const {
  const int64_t rows = sums.values.shape()[0];
  store(values_, {first, 0}, sums.values);
  store(row_sum_, {first}, reshape(sums.row_sum, {rows}));
  store(row_max_, {first}, reshape(sums.row_max, {rows}));
}

}  // namespace tegula::kernels
