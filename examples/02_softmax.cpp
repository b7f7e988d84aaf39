// Reductions, and what to do about edges.
//
// A row's maximum must not see the pad, so the load pads with the lowest value. exp(-inf) is 0, which is just what the
// sum needs. Where arithmetic does not leave the right pad by itself, restore it with tg::select and tg::valid.

#include <cmath>
#include <cstdint>
#include <iostream>
#include <tegula/tegula.hpp>
#include <vector>

namespace tg = tegula;

constexpr std::int64_t widest = 128;

const tg::Kernel softmax("softmax", [](tg::In x, tg::Out y) {
  tg::require(x.extent(1) <= widest, "a row must fit in one tile");  // checked at submit
  for (auto [i, j] : tg::tiles(y, {4, widest})) {
    const tg::Tile rows = tg::load(x, {i, j}, {4, widest}, tg::Pad::lowest);
    const tg::Tile powers = tg::exp(rows - tg::max(rows, 1, tg::keep));  // keep leaves [4, 1], which broadcasts
    tg::store(y, {i, j}, powers / tg::sum(powers, 1, tg::keep));
  }
});

int main() {
  // Each row is log 1 ... log 100, less 200: a pad of 0 would be the maximum, and every power would vanish.
  constexpr std::int64_t rows = 7, columns = 100;
  std::vector<float> x(rows * columns);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = std::log(1.0f + i % columns) - 200;

  tg::Queue queue;
  const tg::Buffer y({rows, columns}, tg::f32);
  queue.submit(softmax, tg::Buffer(x, {rows, columns}), y);
  const std::vector<float> shares = y.to_vector<float>();

  std::size_t right = 0;
  for (std::size_t i = 0; i < shares.size(); ++i) right += std::abs(shares[i] - (1.0f + i % columns) / 5050) < 1e-6f;
  std::cout << "softmax: " << right << " of " << shares.size() << " elements are right\n";
  return right == shares.size() ? 0 : 1;
}
