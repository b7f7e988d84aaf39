// A program, and a plugin too.

#include <cstdio>
#include <tegula/tegula.hpp>

namespace tg = tegula;

const tg::Kernel twice("twice", [](tg::In x, tg::Out y) {
  for (auto [i] : tg::tiles(y, {16})) tg::store(y, {i}, 2 * tg::load(x, {i}, {16}));
});

TEGULA_KERNELS(kernels) { kernels = {twice}; }

int main() {
  const tg::Buffer y({3}, tg::i32);
  tg::Queue queue("cpu");
  queue.submit(twice, tg::Buffer(std::vector{1, 2, 3}, {3}), y);
  for (const int value : y.to_vector<int>()) std::printf("%d\n", value);
  try {
    queue.submit(twice, y);
  } catch (const tg::Error& error) {
    std::printf("%s\n", error.kind() == tg::ErrorKind::argument ? "refused" : error.what());
  }
}
