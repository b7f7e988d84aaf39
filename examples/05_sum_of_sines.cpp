// Scalar code. A Tile of rank 0 is a number, and assigning to it inside a traced loop carries it to the next trip.
//
// Extents are run-time values, so the second length below reuses the code of the first.

#include <cmath>
#include <cstdint>
#include <iostream>
#include <tegula/tegula.hpp>
#include <vector>

namespace tg = tegula;

const tg::Kernel sum_of_sines("sum_of_sines", [](tg::In x, tg::Out y) {
  tg::Tile sum = 0.0f;
  for (auto i : tg::range(x.extent(0))) sum += tg::sin(x(i));
  tg::store(y, {0}, sum);
});

int main() {
  tg::Queue queue;
  for (const std::int64_t length : {100, 1001}) {
    std::vector<float> angles;
    double expected = 0;
    for (std::int64_t i = 0; i < length; ++i) expected += std::sin(angles.emplace_back(0.1f * i));

    const tg::Buffer y({1}, tg::f32);
    const tg::Event done = queue.submit(sum_of_sines, tg::Buffer(angles, {length}), y);
    const float sum = y.to_vector<float>()[0];
    std::cout << "The sum of " << length << " sines is " << sum << ", in " << done.elapsed_ms() << " ms\n";
    if (!(std::abs(sum - expected) < 1e-3)) return 1;
  }
  return queue.device().statistics().kernels_traced == 1 ? 0 : 1;
}
