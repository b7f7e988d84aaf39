// Tuning for an accelerator: the amplitudes of a 128-point DFT on one core, in five steps.
//
//   amplitude[k] = |sum over n of x[n] (cos a - i sin a)|, where a = 2 pi k n / 128
//
// It runs on sim:cube, whose matrix unit takes f16. Name another device as the argument to see what each step is worth
// there.

#include <cmath>
#include <complex>
#include <cstdint>
#include <iomanip>
#include <iostream>
#include <numbers>
#include <tegula/tegula.hpp>
#include <vector>

namespace tg = tegula;

constexpr std::int64_t points = 128;
constexpr std::int64_t block = 32;  // frequencies in one matrix product
constexpr double turn = 2 * std::numbers::pi / points;

tg::Tile as_float(const tg::Tile& tile) { return tg::cast(tile, tg::f32); }
tg::Tile amplitude(const tg::Tile& real, const tg::Tile& imaginary) {
  return tg::sqrt(real * real + imaginary * imaginary);
}

void one_element_at_a_time(const tg::View& x, const tg::View& y) {
  for (auto k : tg::range(points)) {
    tg::Tile real = 0.0f, imaginary = 0.0f;
    for (auto n : tg::range(points)) {
      const tg::Tile sample = x(n), angle = as_float(k * n) * turn;
      real += sample * tg::cos(angle);
      imaginary -= sample * tg::sin(angle);
    }
    tg::store(y, {k}, amplitude(real, imaginary));
  }
}

// Without this, the compiler would take the third step by itself.
constexpr tg::KernelOptions as_written{.vectorise = false};

// 1. Every sample comes from DRAM, 128 times.
const tg::Kernel naive("naive", [](tg::In x, tg::Out y) { one_element_at_a_time(x, y); }, as_written);

// 2. The same loops, between one copy in and one copy out.
const tg::Kernel on_chip(
    "on chip",
    [](tg::In x, tg::Out y) {
      const tg::Scratch samples({points}, tg::f32), amplitudes({points}, tg::f32);
      tg::copy(samples, x);
      one_element_at_a_time(samples, amplitudes);
      tg::copy(y, amplitudes);
    },
    as_written);

// 3. The inner loop becomes ops on a tile, which the compiler brings on chip by itself.
const tg::Kernel vector_ops("vector ops", [](tg::In x, tg::Out y) {
  const tg::Scratch amplitudes({points}, tg::f32);
  const tg::Tile samples = tg::load(x, {0}, {points}), steps = as_float(tg::iota({points}, 0)) * turn;
  for (auto k : tg::range(points)) {
    const tg::Tile angles = steps * as_float(k);
    tg::store(amplitudes, {k}, amplitude(tg::sum(samples * tg::cos(angles), 0), tg::sum(samples * tg::sin(angles), 0)));
  }
  tg::copy(y, amplitudes);
});

// 4. The sums for a block of frequencies are two matrix products.
const tg::Kernel matrix_products("matrix products", [](tg::In x, tg::Out y) {
  const tg::Tile samples = tg::cast(tg::load(x, {0}, {points}), tg::f16);
  const tg::Tile steps = as_float(tg::iota({points, 1}, 0)) * turn;
  for (auto k : tg::range(0, points, block)) {
    const tg::Tile angles = steps * as_float(k + tg::iota({block}, 0));
    const auto sums = [&](const tg::Tile& waves) { return tg::fully_connected(samples, tg::cast(waves, tg::f16)); };
    const tg::Tile real = sums(tg::cos(angles));
    tg::store(y, {k}, amplitude(real, sums(tg::sin(angles))));
  }
});

// 5. The matrices never change, so the host makes them once. Each block of them is one run of memory.
const tg::Kernel tables("precomputed tables", [](tg::In x, tg::Out y, tg::In cosines, tg::In sines) {
  const tg::Tile samples = tg::cast(tg::load(x, {0}, {points}), tg::f16);
  for (auto part : tg::range(points / block)) {
    const auto sums = [&](const tg::View& waves) {
      return tg::fully_connected(samples, tg::load(waves[part], {0, 0}, {points, block}));
    };
    const tg::Tile real = sums(cosines);
    tg::store(y, {part * block}, amplitude(real, sums(sines)));
  }
});

// cos(a - phase), as [block of frequencies, n, frequency in the block].
tg::Buffer table(double phase) {
  std::vector<tg::float16> waves;
  for (int first = 0; first < points; first += block)
    for (int n = 0; n < points; ++n)
      for (int k = first; k < first + block; ++k) waves.emplace_back(float(std::cos(turn * k * n - phase)));
  return {waves, {points / block, points, block}};
}

int main(int argc, char** argv) {
  std::vector<float> signal(points);
  for (int n = 0; n < points; ++n) signal[n] = float(std::sin(5 * turn * n) + 0.5 * std::cos(0.37 * n * n));
  std::vector<std::complex<double>> expected(points);
  for (int k = 0; k < points; ++k)
    for (int n = 0; n < points; ++n) expected[k] += double{signal[n]} * std::polar(1.0, -turn * k * n);

  tg::Queue queue(argc > 1 ? argv[1] : "sim:cube");
  const tg::Buffer x(signal, {points});
  std::cout << "A 128-point DFT on " << queue.device().name() << ", in modelled time\n" << std::fixed;
  std::vector<double> times;
  bool all_well = true;
  const auto step = [&](const tg::Kernel& kernel, const auto&... more) {
    const tg::Buffer y({points}, tg::f32);
    const double time = queue.submit(kernel, x, y, more...).elapsed_ms();
    const std::vector<float> amplitudes = y.to_vector<float>();
    bool right = true;  // to what f16 allows: the peak is about 64
    for (int k = 0; k < points; ++k) right &= std::abs(amplitudes[k] - std::abs(expected[k])) < 0.02;
    const bool faster = times.empty() || time < times.back();
    times.push_back(time);
    std::cout << std::setw(20) << kernel.name() << std::setprecision(4) << std::setw(10) << time << " ms"
              << std::setprecision(2) << std::setw(10) << times[0] / time << "x" << (right ? "" : "  WRONG")
              << (faster ? "" : "  no faster") << '\n';
    all_well &= right && (faster || argc > 1);
  };
  step(naive);
  step(on_chip);
  step(vector_ops);
  step(matrix_products);
  step(tables, table(0), table(std::numbers::pi / 2));
  return all_well ? 0 : 1;
}
