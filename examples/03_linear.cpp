// A fused layer, y = gelu(x w + bias), written as operations on tiles.
//
// tg::range is a loop within a task, and `acc` is carried through it. No extent below is a multiple of its tile's: what
// hangs over an edge reads as 0, which adds nothing to a product.

#include <cmath>
#include <iostream>
#include <tegula/tegula.hpp>
#include <vector>

namespace tg = tegula;

const tg::Kernel linear("linear", [](tg::In x, tg::In w, tg::In bias, tg::Out y) {
  for (auto [i, j] : tg::tiles(y, {64, 64})) {  // one task per tile of y; i and j are element offsets
    tg::Tile acc = tg::zeros({64, 64}, tg::f32);
    for (auto k : tg::range(0, x.extent(1), 32))
      acc = tg::mma(tg::load(x, {i, k}, {64, 32}), tg::load(w, {k, j}, {32, 64}), acc);
    tg::store(y, {i, j}, tg::gelu(acc + tg::load(bias, {j}, {64})));
  }
});

int main() {
  std::vector<float> x(197 * 333, 0.5f), w(333 * 1000, 0.25f), bias(1000, 1.0f);
  tg::Queue queue;  // the device named by TEGULA_DEVICE, else "cpu"
  tg::Buffer y({197, 1000}, tg::f32);
  queue.submit(linear, tg::Buffer(x, {197, 333}), tg::Buffer(w, {333, 1000}), tg::Buffer(bias, {1000}), y);
  std::vector<float> result = y.to_vector<float>();  // waits for the kernel; a failure throws tg::Error

  const float expected = 333 * 0.5f * 0.25f + 1;  // gelu leaves so large a number as it is
  std::size_t right = 0;
  for (const float value : result) right += std::abs(value - expected) < 1e-4f;
  std::cout << "linear on " << queue.device().name() << ": " << right << " of " << result.size() << " elements are "
            << expected << '\n';
  return right == result.size() ? 0 : 1;
}
