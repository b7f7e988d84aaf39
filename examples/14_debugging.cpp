// Two kernels with a mistake in each, for the debugger. docs/tutorials/lessons.md walks through them.
//
//   tegula debug -- 14_debugging

#include <cmath>
#include <iostream>
#include <tegula/tegula.hpp>
#include <vector>

namespace tg = tegula;

// The sum of exp(x) over each row. It is too large.
const tg::Kernel row_sums("row_sums", [](tg::In x, tg::Out sums) {
  for (auto [row] : tg::tasks({x.extent(0)})) {
    tg::Tile total = 0.0f;
    for (auto j : tg::range(0, x.extent(1), 4)) {
      const tg::Tile powers = tg::exp(tg::load(x, {row, j}, {4}));
      total += tg::sum(powers, 0);
    }
    tg::store(sums, {row}, total);
  }
});

// It reads a slot that may not have arrived. Where copies end at once, as on the cpu, nothing shows.
const tg::Kernel twice("twice", [](tg::In x, tg::Out y) {
  for (auto [i] : tg::tiles(y, {64})) {
    const tg::Scratch slot({64}, tg::f32);
    const tg::Token arrived = tg::copy_async(slot, x.slice({i}, {64}));
    tg::store(y, {i}, 2 * tg::load(slot, {0}, {64}));
    tg::wait(arrived);
  }
});

int main() {
  const tg::Buffer x(std::vector<float>{0, 1, 2, 0, 1, 2, -1, -1, -1, -1, -1, -1}, {2, 6}), sums({2}, tg::f32);
  tg::Queue().submit(row_sums, x, sums);
  const float got = sums.to_vector<float>()[1], expected = 6 * std::exp(-1.0f);
  std::cout << "row 1 sums to " << got << ", and should to " << expected << '\n' << std::flush;

  // The lesson passes if both mistakes show.
  try {
    tg::Queue("sim:rcar-v3h").submit(twice, tg::Buffer({128}, tg::f32), tg::Buffer({128}, tg::f32)).wait();
  } catch (const tg::Error& error) {
    std::cout << "the checker stopped line " << error.line() << '\n';
    return error.kind() == tg::ErrorKind::fault && std::abs(got - expected - 2) < 1e-5f ? 0 : 1;
  }
  return 1;
}
