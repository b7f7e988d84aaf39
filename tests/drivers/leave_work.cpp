// Submits eight kernels to a static queue, says where their code came from, and returns without waiting.

#include <cstdio>
#include <tegula/tegula.hpp>

namespace tg = tegula;

tg::Queue queue("cpu");

int main() {
  const tg::Buffer total({}, tg::i64);
  for (int step = 1; step <= 8; ++step) {
    const tg::Kernel add("add", [step](tg::InOut sum) {
      for (auto i : tg::range(100'000)) tg::store(sum, {}, sum() + i % 2 * step);
      if (step == 8) tg::print("total", sum());
    });
    queue.submit(add, total);
  }
  const tg::DeviceStatistics counts = queue.device().statistics();
  std::printf("compiled %ld, loaded %ld\n", counts.kernels_compiled, counts.kernels_loaded);
}
