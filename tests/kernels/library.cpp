// The library functions against plain loops. Their refusals are in misuse.cpp.

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "support/devices.hpp"

namespace {

using namespace tg::testing;
using tg::DType;
using tg::Tile;
using enum tg::DType;

// Whole numbers from `least` to `greatest`, so that every sum is exact.
Numbers drawn(int count, int least, int greatest) {
  std::mt19937 random(count);
  Numbers numbers(count);
  for (double& number : numbers) number = std::uniform_int_distribution(least, greatest)(random);
  return numbers;
}

struct Types {
  DType x, weights, sum;
  int least, greatest;  // of x; the weights are from -128 to 127
};
constexpr Types products[] = {{i8, i8, i32, -128, 127}, {u8, i8, i32, 0, 255},    {i16, i16, i32, -30000, 30000},
                              {f16, f16, f32, -99, 99}, {bf16, bf16, f32, -9, 9}, {f32, f32, f32, -999, 999}};

TEGULA_DEVICE_SUITE(Library);

TEST_P(Library, FullyConnected) {
  constexpr int rows = 6, depth = 21, columns = 10;
  for (const Types& types : products) {
    const Numbers x = drawn(rows * depth, types.least, types.greatest), w = drawn(depth * columns, -128, 127);
    const Numbers bias = drawn(columns, -70000, 70000);
    Numbers expected;
    for (int i = 0; i < rows; ++i)
      for (int j = 0; j < columns; ++j) {
        expected.push_back(bias[j]);
        for (int k = 0; k < depth; ++k) expected.back() += x[i * depth + k] * w[k * columns + j];
      }
    const auto layer = [&](const Tile& input, const Tile& weights, const Tile& offsets) {
      Tile y = tg::fully_connected(input, weights, offsets);
      EXPECT_EQ(y.dtype(), types.sum);
      EXPECT_EQ(y.shape(), (tg::Shape{2, 3, columns}));
      return y;
    };
    EXPECT_EQ(compute(layer, buffer_of(types.x, x, {2, 3, depth}), buffer_of(types.weights, w, {depth, columns}),
                      buffer_of(types.sum, bias)),
              expected);
  }
}

TEST_P(Library, BytesAreSummedWithoutClipping) {
  EXPECT_THAT(compute([](const Tile& x, const Tile& w) { return tg::fully_connected(x, w); }, buffer_of(u8, {250, 250}),
                      buffer_of(i8, {120, 120}, {2, 1})),
              are({60000}));
}

TEST_P(Library, Convolution) {
  constexpr int height = 8, width = 12, channels = 3, filters = 5, tall = 3, wide = 2, down = 2, across = 3;
  for (const Types& types : products) {
    const Numbers x = drawn(height * width * channels, types.least, types.greatest);
    const Numbers w = drawn(tall * wide * channels * filters, -128, 127), bias = drawn(filters, -70000, 70000);
    Numbers expected;
    for (int top = 0; top + tall <= height; top += down)
      for (int left = 0; left + wide <= width; left += across)
        for (int f = 0; f < filters; ++f) {
          expected.push_back(bias[f]);
          for (int i = 0; i < tall; ++i)
            for (int j = 0; j < wide; ++j)
              for (int c = 0; c < channels; ++c)
                expected.back() +=
                    x[((top + i) * width + left + j) * channels + c] * w[((i * wide + j) * channels + c) * filters + f];
        }
    const auto layer = [&](const Tile& image, const Tile& weights, const Tile& offsets) {
      Tile y = tg::convolution(image, weights, offsets, {down, across});
      EXPECT_EQ(y.dtype(), types.sum);
      EXPECT_EQ(y.shape(), (tg::Shape{3, 4, filters}));
      return y;
    };
    EXPECT_EQ(compute(layer, buffer_of(types.x, x, {height, width, channels}),
                      buffer_of(types.weights, w, {tall, wide, channels, filters}), buffer_of(types.sum, bias)),
              expected);
  }
}

TEST_P(Library, ConvolutionAlongOneAxisWithAHalo) {
  const auto same = [](const tg::View& x, const tg::View& w) {
    return tg::convolution(tg::load(x, {-1, 0}, {6, 1}), load_all(w));
  };
  EXPECT_THAT(compute(same, counting({4, 1}), buffer_of(f32, {100, 10, 1}, {3, 1, 1})), are({12, 123, 234, 340}));
}

TEST_P(Library, MaxPool) {
  constexpr int height = 7, width = 9, channels = 5, tall = 3, wide = 2;
  const Numbers x = drawn(height * width * channels, -9, -1);  // with many ties, and all below a pad of 0
  for (const auto& [type, stride] : {std::pair{i8, tg::Shape{2, 1}}, {f16, {}}, {f32, {1, 100}}}) {
    const tg::Shape step = stride.empty() ? tg::Shape{tall, wide} : stride;
    Numbers values, indices;
    for (std::int64_t top = 0; top + tall <= height; top += step[0])
      for (std::int64_t left = 0; left + wide <= width; left += step[1])
        for (int c = 0; c < channels; ++c) {
          Numbers window;
          for (int i = 0; i < tall; ++i)
            for (int j = 0; j < wide; ++j) window.push_back(x[((top + i) * width + left + j) * channels + c]);
          values.push_back(std::ranges::max(window));
          indices.push_back(double(std::ranges::max_element(window) - window.begin()));
        }
    const tg::Buffer image = buffer_of(type, x, {height, width, channels});
    const auto pooled = [given = stride](const Tile& tile) { return tg::max_pool(tile, {tall, wide}, given); };
    EXPECT_EQ(compute([&](const Tile& tile) { return pooled(tile).values; }, image), values);
    EXPECT_EQ(compute([&](const Tile& tile) { return pooled(tile).indices; }, image), indices);
  }
}

TEST_P(Library, MaxPoolFindsTheFirstNan) {
  constexpr double nan = std::numeric_limits<double>::quiet_NaN(), inf = std::numeric_limits<double>::infinity();
  const tg::Buffer image = buffer_of(f32, {1, nan, nan, nan, inf, 2, -inf, -inf, -inf}, {9, 1});
  EXPECT_THAT(compute([](const Tile& x) { return tg::max_pool(x, {3}).values; }, image), are({nan, nan, -inf}));
  EXPECT_THAT(compute([](const Tile& x) { return tg::max_pool(x, {3}).indices; }, image), are({1, 0, 0}));
}

TEST_P(Library, Compact) {
  Numbers every_mask;
  for (int bits = 0; bits < 64 * 6; ++bits) every_mask.push_back((bits / 6 >> bits % 6) & 1);
  for (const auto& [mask, length] : {std::pair{every_mask, 6}, {drawn(301, 0, 1), 301}, {{0, 1}, 1}}) {
    Numbers kept, counts;
    for (std::size_t row = 0; row < mask.size(); row += length) {
      for (std::size_t at = row; at < row + length; ++at)
        if (mask[at] != 0) kept.push_back(double(at + 1));
      counts.push_back(double(kept.size() - row));
      kept.resize(row + length);
    }
    const tg::Shape shape = {std::ssize(counts), length};
    const tg::Buffer values = counting(shape), chosen = buffer_of(boolean, mask, shape);
    EXPECT_EQ(compute([](const Tile& x, const Tile& m) { return tg::compact(x, m).values; }, values, chosen), kept);
    EXPECT_EQ(compute([](const Tile& x, const Tile& m) { return tg::compact(x, m).count; }, values, chosen), counts);
  }
}

TEST_P(Library, RepeatedPatterns) {
  for (const auto& [type, length, period] : {std::tuple{f32, 96, 32}, {i16, 50, 7}, {f64, 5, 5}, {i32, 3, 1}}) {
    const Numbers x = drawn(2 * length, -99, 99), pattern = drawn(period, -99, 99);
    Numbers sums, scaled;
    for (int at = 0; at < 2 * length; ++at) {
      sums.push_back(x[at] + pattern[at % length % period]);
      scaled.push_back(x[at] * pattern[at % length % period]);
    }
    const tg::Buffer rows = buffer_of(type, x, {2, length}), repeat = buffer_of(type, pattern);
    EXPECT_EQ(compute([](const Tile& a, const Tile& b) { return tg::add_repeated(a, b); }, rows, repeat), sums);
    EXPECT_EQ(compute([](const Tile& a, const Tile& b) { return tg::multiply_repeated(a, b); }, rows, repeat), scaled);
  }
}

}  // namespace
