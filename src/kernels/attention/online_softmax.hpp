#pragma once

// The arithmetic of an online softmax, which the forward and backward kernels share.

#include "tegula/tegula.hpp"

namespace tegula::kernels {

// One step, over a block of scores, [rows, keys].
struct SoftmaxStep {
  Tile row_max;  // of this block and the earlier ones
  Tile rescale;  // for what has been summed so far
  Tile probs;    // not yet divided by their sum
};
// A positive scale that the scores, and so their maxima, still lack. A GPU's exponential applies it for free.
using LateScale = std::optional<Tile>;
SoftmaxStep softmax_step(const Tile& earlier_max, const Tile& scores, const LateScale& scale = {});

// `sums + weights operand`, for f32 weights.
Tile add_weighted(const Tile& sums, const Tile& weights, const Tile& operand);

// What is known after some of the keys. Both sums are of terms with the factor exp(score - row_max).
struct SoftmaxSums {
  Tile row_max, row_sum;  // [rows, 1]
  Tile values;            // [rows, width]

  static SoftmaxSums of_no_keys(std::int64_t rows, std::int64_t width);
  // Takes in a block of scores, and the values of its keys.
  void add_block(const Tile& scores, const Tile& block_values, const LateScale& scale = {});
  // Takes in the sums over other keys. Those over no keys change no bit, on either side.
  void add(const SoftmaxSums& other);
  // As one row, if each row has the sums of the same query over other keys.
  SoftmaxSums rows_added() const;
};

// Such sums in a task's own memory, so that some of the rows can change. They start as those of no keys.
class StoredSums {
 public:
  // Only the first `count` rows are kept, so that no work goes into the others.
  StoredSums(std::int64_t rows, std::int64_t width, const Tile& count);

  SoftmaxSums read(const Tile& first, std::int64_t rows) const;
  SoftmaxSums read_all() const { return read(std::int64_t{0}, rows_); }
  void write(const Tile& first, const SoftmaxSums& sums) const;

 private:
  std::int64_t rows_, width_;
  View row_max_, row_sum_, values_;
};

}  // namespace tegula::kernels
