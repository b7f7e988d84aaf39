// Causal attention in one kernel: softmax(q k' / sqrt(d)) v, with no matrix of scores in memory.
//
// A task takes a block of queries through the keys, a block at a time. It keeps each row's greatest score so far, and
// when that rises it scales down what it has summed.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iostream>
#include <limits>
#include <tegula/tegula.hpp>
#include <vector>

namespace tg = tegula;
using std::int64_t;

constexpr int64_t block = 32;

// All four are [heads, length, d].
const tg::Kernel attention("attention", [](tg::In q, tg::In k, tg::In v, tg::Out y) {
  const int64_t d = q.pin(2);  // a tile's shape must be known, so each d gets code of its own
  const float lowest = -std::numeric_limits<float>::infinity();
  for (auto [head, i, first] : tg::tiles(y, {1, block, d})) {
    const tg::Tile queries = tg::load(q[head], {i, first}, {block, d}) / std::sqrt(static_cast<float>(d));
    tg::Tile greatest = tg::full({block, 1}, lowest, tg::f32);
    tg::Tile total = tg::zeros({block, 1}, tg::f32);
    tg::Tile acc = tg::zeros({block, d}, tg::f32);
    for (auto j : tg::range(0, i + 1, block)) {  // no query sees a later key
      const tg::Tile keys = tg::load(k[head].permute({1, 0}), {0, j}, {d, block});
      const tg::Tile visible = j + tg::iota({block, block}, 1) <= i + tg::iota({block, block}, 0);
      const tg::Tile scores = tg::select(visible, tg::mma(queries, keys, tg::zeros({block, block}, tg::f32)), lowest);
      const tg::Tile higher = tg::maximum(greatest, tg::max(scores, 1, tg::keep));
      const tg::Tile weights = tg::exp(scores - higher), fade = tg::exp(greatest - higher);
      total = total * fade + tg::sum(weights, 1, tg::keep);
      acc = tg::mma(weights, tg::load(v[head], {j, 0}, {block, d}), acc * fade);
      greatest = higher;
    }
    tg::store(y[head], {i, first}, acc / total);
  }
});

constexpr int64_t heads = 3, length = 100, width = 48;
using Values = std::vector<float>;

Values on_the_host(const Values& q, const Values& k, const Values& v) {
  Values y(q.size());
  for (int64_t query = 0; query < heads * length; ++query) {
    double total = 0;
    std::vector<double> sums(width);
    for (int64_t key = query / length * length; key <= query; ++key) {
      double score = 0;
      for (int64_t c = 0; c < width; ++c) score += q[query * width + c] * k[key * width + c];
      const double weight = std::exp(score / std::sqrt(width));
      total += weight;
      for (int64_t c = 0; c < width; ++c) sums[c] += weight * v[key * width + c];
    }
    for (int64_t c = 0; c < width; ++c) y[query * width + c] = static_cast<float>(sums[c] / total);
  }
  return y;
}

int main() {
  const tg::Shape shape = {heads, length, width};
  Values q, k, v;
  for (int at = 0; at < heads * length * width; ++at) {
    q.push_back(2 * std::sin(0.37f * static_cast<float>(at)));
    k.push_back(2 * std::cos(0.41f * static_cast<float>(at)));
    v.push_back(std::sin(0.73f * static_cast<float>(at)));
  }

  tg::Queue queue;
  const tg::Buffer y(shape, tg::f32);
  queue.submit(attention, tg::Buffer(q, shape), tg::Buffer(k, shape), tg::Buffer(v, shape), y);
  const auto is_near = [](float one, float other) { return std::abs(one - other) < 1e-5f; };
  const bool right = std::ranges::equal(y.to_vector<float>(), on_the_host(q, k, v), is_near);
  std::cout << "attention on " << queue.device().name() << ": " << (right ? "right" : "WRONG") << '\n';
  return right ? 0 : 1;
}
