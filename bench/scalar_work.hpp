#pragma once

// The scalar and work-item benchmarks' inputs and right answers, which every contestant shares.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iostream>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "timing.hpp"

namespace bench {

using Floats = std::vector<float>;

constexpr int image_side = 2048;   // of saxpy and the stencil
constexpr int square_side = 1024;  // of Mandelbrot's set and the product
constexpr int group_side = 16;
constexpr int most_steps = 256;
constexpr int sums_in_a_call = 512;  // one is too short to time, or to launch

inline Floats uniform(std::int64_t count, float low, float high, unsigned seed = 1) {
  std::mt19937 engine(seed);
  Floats values(count);
  std::ranges::generate(values, [&] { return std::uniform_real_distribution(low, high)(engine); });
  return values;
}

struct ScalarWork {
  explicit ScalarWork(std::string kind) : name(std::move(kind)) {
    if (name == "sum") x = uniform(32768, 0, 1);
    else if (name == "sines") x = uniform(1000000, -100, 100);
    else if (name == "saxpy" || name == "stencil") side = image_side;
    else if (name == "mandelbrot" || name == "tiled_matmul") side = square_side;
    else throw std::invalid_argument("there is no work named " + name);
    if (side > 0) x = uniform(side * side, -1, 1), y = uniform(side * side, -1, 1, 2);
  }

  double expected(std::int64_t i, std::int64_t j) const {
    double total = 0;
    if (name == "saxpy") return 2.0 * x[i * side + j] + y[i * side + j];
    if (name == "mandelbrot") return steps_to_escape(i, j);
    for (std::int64_t k = 0; name == "tiled_matmul" && k < side; ++k) total += 1.0 * x[i * side + k] * y[k * side + j];
    for (std::int64_t tap = 0; name == "stencil" && tap < 25; ++tap) {
      const std::int64_t row = i + tap / 5 - 2, column = j + tap % 5 - 2;
      if (std::min(row, column) >= 0 && std::max(row, column) < side) total += 1.0 * y[tap] * x[row * side + column];
    }
    for (std::size_t k = 0; side == 0 && k < x.size(); ++k) total += name == "sum" ? x[k] : std::sin(1.0 * x[k]);
    return total;
  }

  static double steps_to_escape(std::int64_t i, std::int64_t j) {
    const double re = 3.0 * static_cast<double>(j) / square_side - 2,
                 im = 3.0 * static_cast<double>(i) / square_side - 1.5;
    int steps = 0;
    for (double a = 0, b = 0; steps < most_steps && a * a + b * b <= 4; ++steps)
      b = 2 * std::exchange(a, a * a - b * b + re) * b + im;
    return steps;
  }

  // Checks every 7th row of one call's result, then takes turns at timing more.
  template <class Call, class Finish, class Result>
  void measure(const Call& call, const Finish& finish, const Result& result) const {
    call();
    finish();
    const Floats actual = result();
    std::int64_t checked = 0, wrong = 0;
    for (std::int64_t i = 0; i < std::max<std::int64_t>(side, 1); i += 7) {
      for (std::int64_t j = 0; j < std::max<std::int64_t>(side, 1); ++j, ++checked) {
        const double wanted = expected(i, j);
        if (!(std::abs(actual.at(i * side + j) - wanted) <= 1e-4 * (1 + std::abs(wanted)))) ++wrong;
      }
    }
    // At the set's edge, rounding decides the count.
    if (wrong > (name == "mandelbrot" ? checked / 200 : 0))
      throw std::runtime_error(std::to_string(wrong) + " wrong results");
    take_turns([&] { return median_ms(call, finish) / (name == "sum" ? sums_in_a_call : 1); });
    std::cout << "{}\n";
  }

  std::string name;
  std::int64_t side = 0;
  Floats x, y;
};

}  // namespace bench
