// The kernels that the manual shows, against plain loops.

#include <cmath>

#include "support/devices.hpp"

namespace {

using namespace tg::testing;

const tg::Kernel linear("linear", [](tg::In x, tg::In w, tg::In bias, tg::Out y) {
  for (auto [i, j] : tg::tiles(y, {64, 64})) {
    tg::Tile acc = tg::zeros({64, 64}, tg::f32);
    for (auto k : tg::range(0, x.extent(1), 32))
      acc = tg::mma(tg::load(x, {i, k}, {64, 32}), tg::load(w, {k, j}, {32, 64}), acc);
    tg::store(y, {i, j}, tg::gelu(acc + tg::load(bias, {j}, {64})));
  }
});

const tg::Kernel sum_of_sines("sum_of_sines", [](tg::In x, tg::Out y) {
  tg::Tile sum = 0.0f;
  for (auto i : tg::range(x.extent(0))) sum += tg::sin(x(i));
  tg::store(y, {0}, sum);
});

const tg::Kernel softmax("softmax", [](tg::In x, tg::Out y) {
  const std::int64_t n = x.pin(1);
  for (auto [i] : tg::tasks({x.extent(0)})) {
    const tg::Tile row = tg::load(x, {i, 0}, {n});
    const tg::Tile powers = tg::exp(row - tg::max(row, 0));
    tg::store(y, {i, 0}, powers / tg::sum(powers, 0));
  }
});

// Between -1 and 1, and exact in f32.
Numbers scattered(std::int64_t count, int seed) {
  Numbers numbers(count);
  for (std::int64_t at = 0; at < count; ++at) numbers[at] = static_cast<float>(std::sin(seed + 0.37 * at * at));
  return numbers;
}

auto near(const Numbers& expected, double error) { return testing::Pointwise(testing::DoubleNear(error), expected); }

TEGULA_DEVICE_SUITE(WholeKernels);

TEST_P(WholeKernels, Linear) {
  for (const auto& [rows, depth, columns] : {std::tuple{64, 32, 64}, {71, 45, 130}, {1, 1, 1}, {2, 0, 3}, {0, 4, 5}}) {
    const Numbers x = scattered(rows * depth, 1);
    const Numbers w = scattered(depth * columns, 2);
    const Numbers bias = scattered(columns, 3);
    Numbers expected;
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < columns; ++j) {
        double sum = bias[j];
        for (int k = 0; k < depth; ++k) sum += x[i * depth + k] * w[k * columns + j];
        expected.push_back(sum * std::erfc(-sum / std::sqrt(2)) / 2);
      }
    }
    const tg::Buffer weights = buffer_of(tg::f32, w, {depth, columns});
    for (const tg::Buffer& operand : {weights, tg::pack(weights, queue.device())}) {
      const tg::Buffer y({rows, columns}, tg::f32);
      queue.submit(linear, buffer_of(tg::f32, x, {rows, depth}), operand, buffer_of(tg::f32, bias), y);
      EXPECT_THAT(numbers_of(y), near(expected, 2e-5)) << rows << " x " << depth << " x " << columns;
    }
  }
}

TEST_P(WholeKernels, SumOfSines) {
  for (const int count : {0, 1, 1001}) {
    const Numbers x = scattered(count, 4);
    double expected = 0;
    for (const double angle : x) expected += std::sin(angle);
    const tg::Buffer y({1}, tg::f32);
    queue.submit(sum_of_sines, buffer_of(tg::f32, x), y);
    EXPECT_THAT(numbers_of(y), near({expected}, 1e-4));
  }
}

TEST_P(WholeKernels, Softmax) {
  constexpr std::ptrdiff_t columns = 37;
  Numbers expected = scattered(3 * columns, 5);
  expected[0] = -std::numeric_limits<double>::infinity();
  const tg::Buffer y({3, columns}, tg::f32);
  queue.submit(softmax, buffer_of(tg::f32, expected, y.shape()), y);
  for (double& value : expected) value = std::exp(value);
  for (auto row = expected.begin(); row != expected.end(); row += columns) {
    const double total = std::accumulate(row, row + columns, 0.0);
    std::for_each(row, row + columns, [&](double& value) { value /= total; });
  }
  EXPECT_THAT(numbers_of(y), near(expected, 1e-7));
}

TEST_P(WholeKernels, TheThreadCountChangesNoBit) {
  const auto with_threads = [](int threads) {
    tg::DeviceOptions options = GetParam().options;
    options.threads = threads;
    const tg::Buffer y({130, 70}, tg::f32);
    tg::Queue(tg::Device(GetParam().name, options))
        .submit(linear, buffer_of(tg::f32, scattered(130 * 50, 1), {130, 50}),
                buffer_of(tg::f32, scattered(50 * 70, 2), {50, 70}), buffer_of(tg::f32, scattered(70, 3)), y);
    return y.to_vector<float>();
  };
  EXPECT_EQ(with_threads(1), with_threads(5));
}

}  // namespace
