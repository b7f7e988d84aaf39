// What the runtime costs: a stream of cached empty kernels with one wait at its end, then a second with nothing to do.

#include <ctime>
#include <iostream>
#include <tegula/tegula.hpp>
#include <thread>

#include "timing.hpp"

namespace tg = tegula;

const tg::Kernel empty("empty", [] {});
const tg::Kernel unused("unused", [](tg::In /*x*/, tg::In /*y*/, tg::InOut /*z*/) {});
// Starts the threads that run tasks, so that the idle second has them too.
const tg::Kernel clear("clear", [](tg::Out y) {
  for (auto [i] : tg::tiles(y, {64})) tg::store(y, {i}, tg::zeros({64}, tg::f32));
});

int main() {
  tg::Queue queue("cpu");
  const tg::Buffer x({4096}, tg::f32), y({4096}, tg::f32), z({4096}, tg::f32);
  const auto wait = [&] { queue.wait(); };
  const double empty_us = 1000 * bench::median_ms([&] { queue.submit(empty); }, wait);
  const double three_buffers_us = 1000 * bench::median_ms([&] { queue.submit(unused, x, y, z); }, wait);

  queue.submit(clear, z).wait();
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::seconds(1));
  const double idle_cpu_ms = 1000.0 * static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
  std::cout << R"({"empty_us": )" << empty_us << R"(, "three_buffers_us": )" << three_buffers_us
            << R"(, "idle_cpu_ms": )" << idle_cpu_ms << "}\n";
}
