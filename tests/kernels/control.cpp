// Variables, loops, branches, phases and functions.

#include "support/devices.hpp"
#include "support/failures.hpp"

namespace {

using namespace tg::testing;
using tg::In;
using tg::InOut;
using tg::Out;
using tg::Scalar;
using tg::Tile;

TEGULA_DEVICE_SUITE(Control);

TEST_P(Control, ACopyIsIndependent) {
  const auto copies = [](Tile a) {
    Tile b = a;
    const Tile c = b;
    b += 10;
    for (auto i : tg::range(3)) a += tg::cast(i, tg::f32);
    return tg::concatenate({a, b, c}, 0);
  };
  EXPECT_THAT(compute(copies, counting({1})), are({4, 11, 1}));
}

TEST_P(Control, SwappedVariablesAreCarried) {
  const tg::Kernel fibonacci("fibonacci", [](Scalar n, Out y) {
    Tile a = tg::zeros({20}, tg::i32);
    Tile b = tg::full({20}, 1, tg::i32);
    for ([[maybe_unused]] auto i : tg::range(n)) {
      a += b;
      std::swap(a, b);
    }
    tg::store(y, {0}, a);
  });
  const tg::Buffer y({20}, tg::i32);
  for (const auto& [n, expected] : {std::pair{0, 0.0}, {1, 1}, {7, 13}, {8, 21}}) {
    queue.submit(fibonacci, n, y);
    EXPECT_THAT(numbers_of(y), are(Numbers(20, expected)));
  }
}

TEST_P(Control, AContainersElementsAreCarried) {
  const auto rotate = [] {
    std::vector<Tile> items = {tg::full({1}, 1, tg::i32), tg::full({1}, 2, tg::i32), tg::full({1}, 3, tg::i32)};
    for ([[maybe_unused]] auto i : tg::range(4)) std::rotate(items.begin(), items.begin() + 1, items.end());
    return tg::concatenate(items, 0);
  };
  EXPECT_THAT(compute(rotate), are({2, 3, 1}));
}

TEST_P(Control, RangesCountInEitherDirection) {
  const tg::Kernel digits("digits", [](Scalar begin, Scalar end, Scalar step, Out y) {
    Tile number = 0;
    for (auto i : tg::range(begin, end, step)) number = number * 10 + (i - begin) / step + 1;
    tg::store(y, {0}, number);
  });
  const auto trips = [&](std::int64_t begin, std::int64_t end, std::int64_t step) {
    const tg::Buffer y({1}, tg::i64);
    queue.submit(digits, begin, end, step, y);
    return y.to_vector<std::int64_t>()[0];
  };
  EXPECT_EQ(trips(0, 7, 3), 123);
  EXPECT_EQ(trips(3, -1, -2), 12);
  EXPECT_EQ(trips(3, 3, 1), 0);
  EXPECT_EQ(trips(3, 0, 1), 0);
  EXPECT_EQ(trips(0, 3, 0), 0);
  EXPECT_EQ(trips(INT64_MAX - 5, INT64_MAX, 4), 12);
}

TEST_P(Control, StagesChangeNoResult) {
  const tg::Kernel first("first", [](In x, Scalar n, InOut p, Out y) {
    Tile sum = 0.0F;
    for (auto i : tg::range(n).stages(4)) {
      tg::store(p, {i}, x(i));
      sum += p(i);
    }
    tg::store(y, {0}, sum);
  });
  for (const auto& [n, expected] : {std::pair{0, 0.0}, {1, 1}, {2, 3}, {7, 28}}) {
    const tg::Buffer y({1}, tg::f32);
    queue.submit(first, counting({8}), n, tg::Buffer({8}, tg::f32), y);
    EXPECT_THAT(numbers_of(y), are({expected}));
  }
}

TEST_P(Control, WhenAssignsWhereItsConditionHolds) {
  const tg::Buffer x = buffer_of(tg::f32, {1, 9});
  const auto clamp = [](Tile v) {
    tg::when(v > 5, [&] { v = 5; });
    return v;
  };
  EXPECT_THAT(compute(clamp, x), are({1, 5}));
  const auto either = [](Tile v) {
    tg::when(v > 5, [&] { v = 0; }).otherwise([&] { v += 100; });
    return v;
  };
  EXPECT_THAT(compute(either, x), are({101, 0}));

  run(
      [](InOut y) {
        for (auto i : tg::range(y.extent(0))) {
          Tile v = y(i);
          tg::when(v > 5, [&] { v = 5; }).otherwise([&] { tg::store(y, {0}, -1); });
          tg::when(i == 1, [&] { tg::store(y, {i}, v); });
        }
      },
      x);
  EXPECT_THAT(numbers_of(x), are({-1, 5}));
}

TEST_P(Control, AWhileLoopRunsUntilItsConditionFails) {
  const auto collatz_steps = [](In x) {
    Tile n = x(0);
    Tile steps = 0;
    tg::loop_while([&] { return n != 1; },
                   [&] {
                     n = tg::select(n % 2 == 0, n / 2, 3 * n + 1);
                     steps += 1;
                   });
    return steps;
  };
  EXPECT_THAT(compute(collatz_steps, buffer_of(tg::i32, {27})), are({111}));
  EXPECT_THAT(compute(collatz_steps, buffer_of(tg::i32, {1})), are({0}));
}

TEST_P(Control, TasksCoverTheGridOnce) {
  const tg::Kernel number("number", [](Scalar rows, InOut y) {
    for (auto [i, j] : tg::tasks({rows, 3})) tg::atomic_add(y, {i, j}, i * 3 + j + 1);
  });
  const tg::Buffer y({2, 3}, tg::i64);
  for (const int rows : {-1, 0, 2}) queue.submit(number, rows, y);
  EXPECT_THAT(numbers_of(y), are({1, 2, 3, 4, 5, 6}));
}

TEST_P(Control, APhaseEndsBeforeTheNextStarts) {
  const tg::Buffer y({1000}, tg::i64);
  run(
      [](InOut partial, InOut x) {
        for (auto [i] : tg::tiles(x, {100})) {
          tg::store(x, {i}, tg::iota({100}, 0) + i);
          tg::store(partial, {i / 100}, tg::sum(tg::load(x, {i}, {100}), 0));
        }
        tg::store(partial, {0}, tg::sum(tg::load(partial, {0}, {10}), 0));
        for (auto [i] : tg::tiles(x, {64})) tg::store(x, {i}, partial(0) - tg::load(x, {i}, {64}));
      },
      tg::Buffer({10}, tg::i64), y);
  Numbers expected(1000);
  std::iota(expected.rbegin(), expected.rend(), 499'500 - 999);
  EXPECT_THAT(numbers_of(y), are(expected));
}

TEST_P(Control, TasksMayReadWhatWasComputedBeforeThem) {
  const tg::Buffer y({3}, tg::f32);
  run(
      [](In x, Out result) {
        const Tile total = tg::sum(load_all(x), 0);
        for (auto [i] : tg::tasks({3})) tg::store(result, {i}, total * x(i));
      },
      counting({3}), y);
  EXPECT_THAT(numbers_of(y), are({6, 12, 18}));
}

TEST_P(Control, AFunctionIsTracedOnceForEachListOfTypes) {
  int traces = 0;
  const tg::Function square("square", [&](Tile a) {
    ++traces;
    return a * a;
  });
  const tg::Function put("put", [&](Out to, Tile at, Tile value) { tg::store(to, {at}, square(value)); });
  const tg::Buffer y({4}, tg::f32);
  run(
      [&](In x, Out to) {
        put(to, 0, square(tg::load(x, {1}, {2})));
        put(to.slice({2}, {2}), 0, tg::load(x, {0}, {2}) + square(x(1)));
      },
      counting({3}), y);
  EXPECT_THAT(numbers_of(y), are({16, 81, 25, 36}));
  EXPECT_EQ(traces, 2);
}

TEST_P(Control, AScalarHasTheTypePassed) {
  std::vector<tg::DType> seen;
  const tg::Kernel halve("halve", [&](Scalar value, Out y) {
    seen.push_back(value.dtype());
    tg::store(y, {0}, tg::cast(value / 2, tg::f64));
  });
  const auto half_of = [&](auto value) {
    const tg::Buffer y({1}, tg::f64);
    queue.submit(halve, value, y);
    return y.to_vector<double>()[0];
  };
  EXPECT_EQ(half_of(7), 3);
  EXPECT_EQ(half_of(9), 4);
  EXPECT_EQ(half_of(7.0F), 3.5);
  EXPECT_EQ(half_of(std::uint8_t{255}), 127);
  EXPECT_EQ(half_of(tg::float16(5)), 2.5);
  EXPECT_THAT(seen, testing::ElementsAre(tg::i32, tg::f32, tg::u8, tg::f16));
}

TEST_P(Control, ArgsTakesAnyNumberOfBuffers) {
  const tg::Kernel add_all("add_all", [](Out y, tg::Args terms) {
    Tile sum = tg::zeros({2}, tg::f32);
    for (const tg::View& term : terms) sum += tg::load(term, {0}, {2});
    tg::store(y, {0}, sum);
  });
  const tg::Buffer x = counting({2});
  const tg::Buffer y({2}, tg::f32);
  queue.submit(add_all, y, x, x, x);
  EXPECT_THAT(numbers_of(y), are({3, 6}));
  queue.submit(add_all, y, std::vector<tg::Buffer>{});
  EXPECT_THAT(numbers_of(y), are({0, 0}));
}

TEST_P(Control, OnlyAPinnedExtentIsTracedAgain) {
  std::vector<std::int64_t> pinned;
  const tg::Kernel row_sums("row_sums", [&](In x, Out y) {
    const std::int64_t n = pinned.emplace_back(x.pin(1));
    for (auto [i] : tg::tasks({x.extent(0)})) tg::store(y, {i}, tg::sum(tg::load(x, {i, 0}, {n}), 0));
  });
  for (const auto& [rows, columns, last] : {std::tuple{2, 3, 15.0}, {3, 3, 24}, {2, 4, 26}, {4, 3, 33}}) {
    const tg::Buffer y({rows}, tg::f32);
    queue.submit(row_sums, counting({rows, columns}), y);
    EXPECT_EQ(numbers_of(y).back(), last);
  }
  EXPECT_THAT(pinned, testing::ElementsAre(3, 4));
}

TEST_P(Control, AKernelSeesItsTarget) {
  const tg::Target& target = queue.device().target();
  EXPECT_THAT(compute([] { return tg::full({}, tg::target().lanes, tg::i32); }), are({1.0 * target.lanes}));
  EXPECT_EQ(target.kind == tg::DeviceKind::cpu, GetParam().name == "cpu");
  EXPECT_EQ(target.kind == tg::DeviceKind::sim, GetParam().name.starts_with("sim:"));
  const int bits = GetParam().options.vector_bits;
  EXPECT_TRUE(bits == 0 || target.lanes == bits / 32) << target.lanes;
}

TEST_P(Control, RequireIsCheckedAtSubmit) {
  const int line = __LINE__ + 2;
  const tg::Kernel pairs("pairs", [](InOut x) {
    tg::require(x.extent(0) % 2 == 0, "x must hold pairs");
    tg::store(x, {0}, 7);
  });
  const tg::Buffer odd = counting({1});
  const tg::Buffer even = counting({2});
  const std::string rule = std::string("x must hold pairs (") + __FILE__ + ":" + std::to_string(line);
  EXPECT_THAT([&] { queue.submit(pairs, odd); }, throws_at(tg::ErrorKind::argument, __LINE__, rule));
  queue.submit(pairs, even);
  EXPECT_THAT(numbers_of(odd), are({1}));
  EXPECT_THAT(numbers_of(even), are({7, 2}));
}

}  // namespace
