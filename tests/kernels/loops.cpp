// Scalar loops: what is vectorised, what is left alone and why, and that both give what C++ does.

#include <algorithm>
#include <cmath>

#include "support/devices.hpp"

namespace {

using namespace tg::testing;
using ::testing::HasSubstr;
using tg::In;
using tg::InOut;
using tg::Out;
using tg::Scalar;
using tg::Tile;

constexpr int lengths[] = {0, 1, 5, 63, 64, 65, 700};

// Small whole numbers, with repeats, so that sums are exact and extremes tie.
Numbers jumbled(int count) {
  Numbers numbers;
  for (int at = 0; at < count; ++at) numbers.push_back((at * at * 7 + at * 3) % 23 - 11);
  return numbers;
}

class Loops : public DeviceTest {
 protected:
  template <class... Arguments>
  void expect_remark(const std::string& text, const tg::Kernel& kernel, const Arguments&... arguments) {
    const bool is_interpreted = queue.device().target().kind == tg::DeviceKind::interp;
    EXPECT_THAT(queue.submit(kernel, arguments...).remarks(), HasSubstr(is_interpreted ? "as it is written" : text));
  }

  // `body` gives some scalars from x, and `model` the same from its numbers.
  void expect_like(const std::function<std::vector<Tile>(In)>& body,
                   const std::function<Numbers(const Numbers&)>& model, const std::string& remark = ": vectorised",
                   tg::KernelOptions options = {}) {
    const tg::Kernel kernel(
        "loop",
        [&](In x, Out y) {
          int at = 0;
          for (const Tile& result : body(x)) tg::store(y, {at++}, tg::cast(result, tg::f64));
        },
        options);
    for (const int length : lengths) {
      const Numbers numbers = jumbled(length), expected = model(numbers);
      const tg::Buffer y({std::ssize(expected)}, tg::f64);
      expect_remark(remark, kernel, buffer_of(tg::f32, numbers), y);
      EXPECT_THAT(numbers_of(y), are(expected)) << length;
    }
  }

  // `body` updates x in place, as `model` does its numbers.
  void expect_update(const std::function<void(InOut, Tile)>& body, const std::function<void(Numbers&, int)>& model,
                     const std::string& remark) {
    const tg::Kernel kernel("update", [&](InOut x, Scalar n) { body(x, n); });
    for (const int length : lengths) {
      Numbers expected = jumbled(2 * length + 20);
      const tg::Buffer x = buffer_of(tg::f32, expected);
      model(expected, length);
      expect_remark(remark, kernel, x, length);
      EXPECT_THAT(numbers_of(x), are(expected)) << length;
    }
  }
};
TEGULA_RUN_ON(Loops, device_choices);

std::vector<Tile> sum_of(In x) {
  Tile sum = 1.0F;
  for (auto i : tg::range(x.extent(0))) sum += x(i);
  return {sum};
}

Numbers sum_model(const Numbers& x) { return {std::accumulate(x.begin(), x.end(), 1.0)}; }

TEST_P(Loops, Reductions) {
  expect_like(
      [](In x) {
        Tile sum = 0.5F, product = 3.0F, least = 5.0F, most = -100.0F, positives = 0, bits = 0;
        for (auto i : tg::range(x.extent(0))) {
          sum -= x(i) * x(i);
          product *= tg::select(x(i) < 0, -1.0F, 1.0F);
          least = tg::minimum(least, x(i));
          most = tg::maximum(x(i), most);
          tg::when(x(i) > 0, [&] { positives += 1; });
          bits ^= tg::cast(x(i), bits.dtype());
        }
        return std::vector{sum, product, least, most, positives, bits};
      },
      [](const Numbers& x) {
        Numbers all = {0.5, 3, 5, -100, 0, 0};
        for (const double v : x)
          all = {all[0] - v * v,      v < 0 ? -all[1] : all[1], std::min(all[2], v),
                 std::max(all[3], v), all[4] + (v > 0),         double(int(all[5]) ^ int(v))};
        return all;
      });
}

TEST_P(Loops, ConditionalUpdatesKeepTheFirstOrTheLastAsWritten) {
  expect_like(
      [](In x) {
        const Tile none = int64_t{-1};
        Tile most = -5.0F, first = none, least = 99.0F, last = none, last_eight = none;
        for (auto i : tg::range(x.extent(0))) {
          tg::when(x(i) > most, [&] { most = x(i), first = i; });
          tg::when(x(i) <= least, [&] { least = x(i), last = i; });
          tg::when(x(i) == 8, [&] { last_eight = i; });
        }
        return std::vector{most, first, least, last, last_eight};
      },
      [](const Numbers& x) {
        double most = -5, first = -1, least = 99, last = -1, last_eight = -1;
        for (int i = 0; i < std::ssize(x); ++i) {
          if (x[i] > most) most = x[i], first = i;
          if (x[i] <= least) least = x[i], last = i;
          if (x[i] == 8) last_eight = i;
        }
        return Numbers{most, first, least, last, last_eight};
      });
}

TEST_P(Loops, PaddingOfTheLastTripsReachesNoResult) {
  const tg::Kernel cosines("cosines", [](In x, Out y) {
    Tile sum = 0.0F;
    for (auto i : tg::range(x.extent(0))) sum += tg::cos(x(i));
    tg::store(y, {0}, sum);
  });
  const Numbers angles = jumbled(301);
  const tg::Buffer y({1}, tg::f32);
  expect_remark(": vectorised", cosines, buffer_of(tg::f32, angles), y);
  EXPECT_NEAR(
      numbers_of(y)[0],
      std::accumulate(angles.begin(), angles.end(), 0.0, [](double sum, double v) { return sum + std::cos(v); }), 1e-3);
}

TEST_P(Loops, AStrictKernelAddsInOrder) {
  const tg::Kernel strict("strict", [](In x, Out y) { tg::store(y, {0}, sum_of(x)[0]); }, {.strict = true});
  std::vector<float> terms(500, 1);
  terms[0] = 1e8F;
  const tg::Buffer y({1}, tg::f32);
  expect_remark("the kernel is strict", strict, tg::Buffer(terms, {500}), y);
  EXPECT_THAT(numbers_of(y), are({1e8}));
}

TEST_P(Loops, AKernelCanSwitchItOff) {
  expect_like(sum_of, sum_model, "options switch that off", {.vectorise = false});
}

TEST_P(Loops, ARemarkNamesTheLineAndTheWidth) {
  const unsigned line = std::source_location::current().line() + 2;
  const tg::Kernel fill("fill", [](Out y) {
    for (auto i : tg::range(12)) tg::store(y, {i}, i);
  });
  expect_remark("loops.cpp:" + std::to_string(line) + ": vectorised, 12 iterations at a time\n", fill,
                tg::Buffer({12}, tg::i64));
}

TEST_P(Loops, ACarriedValueIsLeftAlone) {
  expect_like(
      [](In x) {
        Tile level = Tile(0.0F).named("level");
        for (auto i : tg::range(x.extent(0))) level = tg::abs(level - x(i)).named("level");
        return std::vector{level};
      },
      [](const Numbers& x) {
        return Numbers{std::accumulate(x.begin(), x.end(), 0.0, [](double a, double b) { return std::abs(a - b); })};
      },
      "each iteration needs level from the iteration before");
}

TEST_P(Loops, DependencesThroughMemory) {
  for (const auto& [shift, remark] : {std::pair{0, ": vectorised"},
                                      {-1, ": vectorised"},
                                      {1, "may reach one element"},
                                      {9, "vectorised, 8 iterations"}}) {
    expect_update(
        [by = shift](InOut x, const Tile& n) {
          for (auto i : tg::range(1, n)) tg::store(x, {i + by}, x(i) + 1);
        },
        [by = shift](Numbers& x, int n) {
          for (int i = 1; i < n; ++i) x[i + by] = x[i] + 1;
        },
        remark);
  }
}

TEST_P(Loops, AnOffsetThatIsNotKnownIsCheckedAsTheLoopStarts) {
  expect_update(
      [](InOut x, const Tile& n) {
        for (auto i : tg::range(n + 9)) tg::store(x, {i + tg::cast(n, tg::i64)}, x(i) + 1);
      },
      [](Numbers& x, int n) {
        for (int i = 0; i < n + 9; ++i) x[i + n] = x[i] + 1;
      },
      "when a check of its offsets allows");
}

TEST_P(Loops, StridesInductionsAndMaskedStores) {
  expect_update(
      [](InOut x, const Tile& n) {
        Tile odd = int64_t{1};
        for (auto i : tg::range(n, 0, -1)) {
          tg::when(x(odd) > 0, [&] { tg::store(x, {odd}, tg::cast(i, tg::f32)); });
          odd += 2;
        }
      },
      [](Numbers& x, int n) {
        for (int i = n, odd = 1; i > 0; --i, odd += 2)
          if (x[odd] > 0) x[odd] = i;
      },
      ": vectorised");
}

TEST_P(Loops, OverlappingArguments) {
  const tg::Kernel increment("increment", [](In x, InOut y) {
    for (auto i : tg::range(y.extent(0))) tg::store(y, {i}, x(i) + 1);
  });
  const tg::Buffer all({101}, tg::f32), first = all.slice({0}, {100});
  expect_remark("arguments that overlap", increment, first, all.slice({1}, {100}));
  EXPECT_EQ(numbers_of(all).back(), 100);
  expect_remark(": vectorised", increment, first, first);
  EXPECT_EQ(numbers_of(first), numbers_of(counting({100})));
}

TEST_P(Loops, WhatMustKeepItsOrderIsLeftAlone) {
  const std::pair<std::function<void(InOut, Tile)>, const char*> cases[] = {
      {[](InOut y, const Tile& i) { tg::store(y, {i + 1}, tg::atomic_add(y, {0}, 1)); }, "depends on the order"},
      {[](InOut y, const Tile& i) { tg::when(y(i) < 0, [&] { tg::print(i); }); }, "must keep its order"},
      {[](InOut y, const Tile& i) { tg::check(y(i) >= 0, "not negative"); }, "a second exit"},
      {[](InOut y, const Tile& i) { tg::break_if(y(i) < 0), tg::store(y, {i}, 1); }, "a second exit"},
      {[](InOut y, const Tile& i) { tg::barrier(tg::Scope::gang), tg::store(y, {i}, 1); }, "the barrier at line"},
      {[](InOut y, const Tile& i) { tg::atomic_add(y, {i % 3}, 1); }, ": vectorised"}};
  for (const auto& [body, remark] : cases) {
    const tg::Kernel kernel("ordered", [&trip = body](InOut y) {
      for ([[maybe_unused]] auto task : tg::tasks({1}, {.cores = 1}))
        for (auto i : tg::range(40)) trip(y, i);
    });
    expect_remark(remark, kernel, tg::Buffer({50}, tg::i32));
  }
}

TEST_P(Loops, OfANestTheLoopAlongTheRowsIsChosen) {
  const tg::Kernel product("product", [](In a, In b, Out c) {
    for (auto j : tg::range(c.extent(0))) {
      Tile sum = 0.0F;
      for (auto k : tg::range(a.extent(0))) sum += a(k) * b(k, j);
      tg::store(c, {j}, sum);
    }
  });
  const tg::Buffer c({70}, tg::f32);
  expect_remark("runs in the lanes of the loop at line", product, counting({3}), counting({3, 70}), c);
  Numbers expected;
  for (int j = 1; j <= 70; ++j) expected.push_back(j + 2 * (70 + j) + 3 * (140 + j));
  EXPECT_THAT(numbers_of(c), are(expected));
}

TEST_P(Loops, BreakLeavesAtOnce) {
  expect_like(
      [](In x) {
        Tile before = 0.0F, after = 0.0F;
        for (auto i : tg::range(x.extent(0))) {
          before += x(i);
          tg::when(i > 3, [&] { tg::break_if(x(i) == 8); });
          after += x(i);
        }
        return std::vector{before, after};
      },
      [](const Numbers& x) {
        Numbers sums = {0, 0};
        for (int i = 0; i < std::ssize(x); ++i) {
          sums[0] += x[i];
          if (i > 3 && x[i] == 8) break;
          sums[1] += x[i];
        }
        return sums;
      },
      "a second exit");
}

TEST_P(Loops, BreakLeavesOnlyTheInnermostLoop) {
  const auto count = [] {
    Tile steps = 0;
    for (auto i : tg::range(5)) {
      Tile j = int64_t{0};
      tg::loop_while([&] { return j < 100; }, [&] { tg::break_if(j == i), j += 1, steps += 1; });
      steps += 100;
    }
    return steps;
  };
  EXPECT_THAT(compute(count), are({510}));
}

}  // namespace
