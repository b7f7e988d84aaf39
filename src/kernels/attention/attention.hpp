#pragma once

// softmax(q k) v with an online softmax. A task takes its queries past one block of keys after another, and rescales
// what it has summed whenever a row's maximum grows, so it never holds more than one block of scores.

#include <compare>
#include <string>

#include "kernels/epilogue.hpp"

namespace tegula::kernels {

struct AttentionSchedule {
  std::int64_t queries = 1, keys = 1;  // in a block
  std::int64_t depth = 1, width = 1;   // at least the length of a query, and of a value
  bool ragged = true;                  // the last block of keys may be short

  auto operator<=>(const AttentionSchedule&) const = default;
  std::string text() const;
};

// Turns the products of a block into scores. It is called as an Epilogue is.
using Scores = std::function<Tile(const At& at, const Tile& products)>;

// `q` is [batch..., M, D], `k` [batch..., D, N] and `v` [batch..., N, W]; the last two may lack the batch. A row whose
// softmax is NaN gives NaN, unless `clears_nan` makes its probabilities 0.
void attention(const View& q, const View& k, const View& v, const AttentionSchedule& schedule, bool clears_nan,
               const Scores& scores, const Epilogue& finish);

}  // namespace tegula::kernels
