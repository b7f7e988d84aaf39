#include "graph/ir/dim.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "tegula/error.hpp"

namespace tegula::graph {
namespace {

const Dim n = Dim::symbol(0, "n");
const Dim m = Dim::symbol(1, "m");

// A random expression, with its value at some points worked out in plain integers.
struct Sample {
  Dim dim;
  Shape values;
};

class Expressions {
 public:
  explicit Expressions(unsigned seed) : random_(seed) {
    for (int point = 0; point < 12; ++point) points.push_back({pick(point + 2), pick(point * 3 + 2)});
  }

  Sample make(int depth) {
    if (depth == 0) return leaf();
    const Sample a = make(depth - 1);
    const Sample b = make(static_cast<int>(pick(depth)));
    const auto join = [&](const Dim& dim, auto apply) {
      Sample result{dim, {}};
      for (size_t at = 0; at < points.size(); ++at) result.values.push_back(apply(a.values[at], b.values[at]));
      return result;
    };
    const auto ratio = [](int64_t x, int64_t y) { return static_cast<double>(x) / static_cast<double>(y); };
    const int64_t by = pick(4) == 0 ? -1 - pick(4) : 1 + pick(6);
    switch (pick(10)) {
      case 0: return join(a.dim + b.dim, std::plus());
      case 1: return join(a.dim - b.dim, std::minus());
      case 2: return join(a.dim * b.dim, std::multiplies());
      case 3: return join(floor_div(a.dim, by), [&](auto x, auto) { return std::lround(std::floor(ratio(x, by))); });
      case 4: return join(ceil_div(a.dim, by), [&](auto x, auto) { return std::lround(std::ceil(ratio(x, by))); });
      case 5: return join(minimum(a.dim, b.dim), [](auto x, auto y) { return std::min(x, y); });
      case 6: return join(maximum(a.dim, b.dim), [](auto x, auto y) { return std::max(x, y); });
      case 7: return join(less(a.dim, b.dim), [](auto x, auto y) { return x < y ? 1 : 0; });
      case 8: return join(equal(a.dim, b.dim), [](auto x, auto y) { return x == y ? 1 : 0; });
      default:
        return join(floor_div(a.dim, 2 * b.dim + 1),
                    [&](auto x, auto y) { return std::lround(std::floor(ratio(x, 2 * y + 1))); });
    }
  }

  std::vector<Shape> points;

 private:
  int64_t pick(int64_t count) { return static_cast<int64_t>(random_() % static_cast<uint64_t>(count)); }

  Sample leaf() {
    const int64_t kind = pick(3);
    const int64_t number = pick(12) - 3;
    Sample sample{kind == 2 ? Dim(number) : kind == 0 ? n : m, {}};
    for (const Shape& point : points) sample.values.push_back(kind == 2 ? number : point[kind]);
    return sample;
  }

  std::mt19937 random_;
};

TEST(Dim, RandomExpressionsKeepTheirValuesAndBounds) {
  for (unsigned seed = 0; seed < 4000; ++seed) {
    Expressions expressions(seed);
    const auto [dim, values] = expressions.make(static_cast<int>(1 + seed % 5));
    for (size_t at = 0; at < values.size(); ++at) {
      ASSERT_EQ(dim.evaluate(expressions.points[at]), values[at]) << dim.text() << " with seed " << seed;
      ASSERT_LE(dim.bounds().low, values[at]) << dim.text();
      ASSERT_GE(dim.bounds().high, values[at]) << dim.text();
    }
  }
}

TEST(Dim, SubstitutionKeepsValues) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    Expressions expressions(seed);
    const auto [dim, values] = expressions.make(static_cast<int>(1 + seed % 4));
    const Dim swapped = dim.substituted([](const Dim& symbol) { return symbol == n ? m : n; });
    for (size_t at = 0; at < values.size(); ++at) {
      const Shape& point = expressions.points[at];
      ASSERT_EQ(swapped.evaluate(Shape{point[1], point[0]}), values[at]) << dim.text();
      ASSERT_TRUE(dim.substituted([&](const Dim& symbol) { return symbol.evaluate(point); }) == values[at]);
    }
  }
}

TEST(Dim, AProductDividesByEachFactor) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    Expressions expressions(seed);
    const Dim a = expressions.make(2).dim;
    const Dim b = expressions.make(2).dim;
    if (b == 0) continue;
    ASSERT_TRUE(exact_div(a * b, b) == a) << a.text() << " times " << b.text();
  }
  EXPECT_FALSE(exact_div(n * m + 1, n));
  EXPECT_FALSE(exact_div(3 * n, 2));
}

TEST(Dim, EqualSpellingsHaveOneForm) {
  EXPECT_TRUE((n + 1) * (m - 1) == m * n + m - n - 1);
  EXPECT_TRUE(floor_div(n + 2 - 3, 2) + 1 == ceil_div(n, 2));  // windows of 3 and of 1, with stride 2
  EXPECT_TRUE(ceil_div(ceil_div(n, 2), 2) == ceil_div(n, 4));
  EXPECT_TRUE(floor_div(6 * n + 3, 4) == floor_div(3 * n + 1, 2));
  EXPECT_TRUE(minimum(minimum(n, 512), m) == minimum(512, minimum(m, n)));
  EXPECT_EQ((2 * n * m - floor_div(n, 2) + 1).text(), "2*n*m - floor_div(n, 2) + 1");
}

TEST(Dim, ProvesWhatShapeArithmeticAsks) {
  EXPECT_TRUE(equal(n * m, -1) == 0);
  EXPECT_TRUE(less(n, n + 1) == 1);
  EXPECT_TRUE(minimum(n * m, std::numeric_limits<int64_t>::max()) == n * m);
  EXPECT_TRUE(maximum(n + std::numeric_limits<int64_t>::min(), 0) == 0);
  EXPECT_FALSE(less(n, m).is_constant());
}

TEST(Dim, EitherOfTwoSymbolsMayBeTheOneThatStretches) {
  const Dim both = broadcast_extent(n, m);
  EXPECT_EQ(both.evaluate(Shape{1, 5}), 5);
  EXPECT_EQ(both.evaluate(Shape{5, 1}), 5);
  EXPECT_EQ(both.evaluate(Shape{1, 0}), 0);
  EXPECT_TRUE(broadcast_extent(both, n) == both);
  EXPECT_TRUE(broadcast_extent(n, 7) == 7);
  EXPECT_TRUE(broadcast_extent(minimum(n, 512), n) == n);
  EXPECT_TRUE(may_stretch(n, 7));
  EXPECT_FALSE(may_stretch(minimum(n, 512), n));
}

TEST(Dim, RepeatedSlicingStaysCheap) {
  const auto trimmed = [](int times) {
    Dim extent = n;
    for (int slice = 0; slice < times; ++slice) extent = maximum(extent - minimum(extent, 1), 0);
    return extent;
  };
  EXPECT_EQ(trimmed(100).evaluate(Shape{300}), 200);
  EXPECT_TRUE(trimmed(100) == trimmed(100));
  EXPECT_LT(trimmed(100).text().size(), 100);
  EXPECT_THROW(trimmed(1000), Error);
}

TEST(Dim, OverflowIsAnError) {
  EXPECT_THROW((n * n).evaluate(Shape{Dim::symbol_limit}), Error);
  EXPECT_THROW(Dim(std::numeric_limits<int64_t>::max()) + 1, Error);
}

}  // namespace
}  // namespace tegula::graph
