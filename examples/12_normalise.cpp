// Three kernels in a row, with no copies and no events: the runtime derives both from In, Out and InOut.
//
// The middle kernel is one task's scalar loop, which the compiler vectorises.

#include <algorithm>
#include <cmath>
#include <iostream>
#include <tegula/tegula.hpp>
#include <vector>

namespace tg = tegula;

constexpr int64_t parts = 32768, each = 8, size = parts * each;

const tg::Kernel partial_sums("partial_sums", [](tg::In x, tg::Out sums) {
  for (auto [i] : tg::tiles(sums, {256})) {
    const tg::Tile values = tg::load(x, {0, i}, {each, 256});
    tg::store(sums, {i}, tg::sum(values * values, 0));
  }
});

void root_of_sum(tg::In sums, tg::Out norm) {
  tg::Tile sum = 0.0f;
  for (auto i : tg::range(sums.extent(0))) sum += sums(i);
  tg::store(norm, {0}, tg::sqrt(sum));
}
const tg::Kernel vectorised("norm", root_of_sum);
const tg::Kernel as_written("norm", root_of_sum, {.vectorise = false});

const tg::Kernel scale("scale", [](tg::In x, tg::In norm, tg::Out y) {
  for (auto [i, j] : tg::tiles(y, {1, 2048})) tg::store(y, {i, j}, tg::load(x, {i, j}, {1, 2048}) / norm(0));
});

// Whether the result has length 1, and nothing but x went to the device and nothing but y came back.
bool normalise(const char* name, const tg::Kernel& middle, const char* label) {
  std::vector<float> values(size);
  for (int64_t i = 0; i < size; ++i) values[i] = static_cast<float>(i % 17 - 8);
  const tg::Device device(name);
  tg::Queue queue(device);
  const tg::Buffer x(values, {each, parts}), sums({parts}, tg::f32), norm({1}, tg::f32), y({each, parts}, tg::f32);
  const auto run = [&] {
    return std::vector{queue.submit(partial_sums, x, sums), queue.submit(middle, sums, norm),
                       queue.submit(scale, x, norm, y)};
  };
  const tg::DeviceStatistics before = device.statistics();
  run();  // compiles the kernels, and uploads x
  queue.wait();
  const bool simulated = device.name().starts_with("sim:");
  double ms = tg::elapsed_ms(run());
  for (int again = 0; again < 500 && !simulated; ++again) ms = std::min(ms, tg::elapsed_ms(run()));  // real times vary

  double squares = 0;
  for (const double value : y.to_vector<float>()) squares += value * value;
  const int64_t uploads = device.statistics().uploads - before.uploads;
  const int64_t downloads = device.statistics().downloads - before.downloads;
  std::cout << name << ", " << label << ": " << 1000 * ms << (simulated ? " modelled" : "") << " us, " << uploads
            << " up, " << downloads << " down\n";
  return std::abs(squares - 1) < 1e-4 && uploads == (simulated ? 1 : 0) && downloads == uploads;
}

int main() {
  bool right = true;
  for (const char* device : {"cpu", "sim:rcar-v3h", "sim:mlu270"}) {
    right &= normalise(device, as_written, "as written");
    right &= normalise(device, vectorised, "vectorised");
  }
  return right ? 0 : 1;
}
