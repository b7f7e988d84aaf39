// Work-items: a body written for one element runs in the lanes of vectors, however its branches and loops diverge.
//
// A work-group shares a Scratch in Space::cluster, and meets at barriers.

#include <cstdint>
#include <iostream>
#include <tegula/tegula.hpp>
#include <vector>

namespace tg = tegula;

constexpr int bins = 16, group = 128;

// Counts the numbers from 1 on by how many steps of Collatz's rule take them to 1, in bins of ten steps.
const tg::Kernel collatz("collatz", [](tg::Scalar count, tg::InOut histogram) {
  for (auto [i] : tg::items({count}, {group})) {
    const tg::Scratch counts({bins}, tg::i32, tg::Space::cluster);
    const tg::Tile own = tg::local_id(0);
    tg::store(counts, {own}, 0);  // past the edge, a store does nothing
    tg::barrier(tg::Scope::group);

    tg::Tile n = i + 1, steps = 0;
    tg::loop_while([&] { return n != 1; },
                   [&] {
                     tg::when(n % 2 == 0, [&] { n /= 2; }).otherwise([&] { n = 3 * n + 1; });
                     steps += 1;
                   });
    tg::atomic_add(counts, {steps / 10}, 1);
    tg::barrier(tg::Scope::group);
    tg::atomic_add(histogram, {own}, counts(own));
  }
});

int main() {
  constexpr int count = 8 * group;
  std::vector<std::int32_t> expected(bins);
  for (int first = 1; first <= count; ++first) {
    int steps = 0;
    for (std::int64_t n = first; n != 1; ++steps) n = n % 2 == 0 ? n / 2 : 3 * n + 1;
    if (steps / 10 < bins) ++expected[steps / 10];
  }

  const tg::Buffer histogram({bins}, tg::i32);
  std::cout << tg::Queue().submit(collatz, count, histogram).remarks();
  for (const std::int32_t numbers : histogram.to_vector<std::int32_t>()) std::cout << numbers << ' ';
  std::cout << '\n';
  return histogram.to_vector<std::int32_t>() == expected ? 0 : 1;
}
