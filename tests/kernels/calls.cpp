// Functions that are called and not inlined.

#include "support/devices.hpp"
#include "support/failures.hpp"

namespace {

using namespace tg::testing;
using tg::In;
using tg::InOut;
using tg::Out;
using tg::Scalar;
using tg::Tile;

TEGULA_DEVICE_SUITE(Calls);

const tg::Function fibonacci("fibonacci",
                             [](Tile n) {
                               Tile result = n;
                               tg::when(n > 1, [&] { result = fibonacci(n - 1) + fibonacci(n - 2); });
                               return result;
                             },
                             {.depth = 12});

TEST_P(Calls, RecursionGoesToItsDepthAndNoFurther) {
  const tg::Kernel kernel("deep", [](Scalar n, Out y) { tg::store(y, {0}, fibonacci(n)); });
  const tg::Buffer y({1}, tg::i32);
  EXPECT_THAT([&] { queue.submit(kernel, 13, y).wait(); },
              fails_with(tg::ErrorKind::fault, "fibonacci recurses past its depth of 12"));
  queue.submit(kernel, 12, y);
  EXPECT_THAT(numbers_of(y), are({144}));
}

TEST_P(Calls, EachItemRecursesToItsOwnDepth) {
  const tg::Buffer y({9}, tg::i64);
  run(
      [](InOut numbers) {
        for (auto [i] : tg::items({9})) tg::when(i != 4, [&, n = i] { tg::store(numbers, {n}, fibonacci(n)); });
      },
      y);
  EXPECT_THAT(numbers_of(y), are({0, 1, 1, 2, 0, 5, 8, 13, 21}));
}

extern const tg::Function is_odd;
const tg::Function is_even("is_even",
                           [](Tile n) {
                             Tile result = true;
                             tg::when(n > 0, [&] { result = is_odd(n - 1); });
                             return result;
                           },
                           {.result = tg::boolean});
const tg::Function is_odd("is_odd", [](Tile n) {
  Tile result = false;
  tg::when(n > 0, [&] { result = is_even(n - 1); });
  return result;
});

TEST_P(Calls, TwoFunctionsCallEachOther) {
  EXPECT_THAT(compute([](Tile n) { return is_even(tg::sum(n, 0)); }, counting({4}, tg::i32)), are({1}));
  EXPECT_THAT(compute([](Tile n) { return is_even(tg::sum(n, 0)); }, counting({5}, tg::i32)), are({0}));
}

const tg::Function unwind("unwind", [](Tile row, Tile left) {
  const tg::Private kept({20}, tg::f32);
  tg::store(kept, {0}, row);
  const Tile doubled = 2 * row;
  Tile deeper = tg::zeros({20}, tg::f32);
  tg::when(left > 0, [&] { deeper = unwind(row + 1, left - 1); });
  return 10 * deeper + doubled - tg::load(kept, {0}, {20});
});

TEST_P(Calls, EachCallHasItsOwnArraysAndTiles) {
  EXPECT_THAT(compute([] { return unwind(tg::full({20}, 1, tg::f32), Tile(3)); }), are(Numbers(20, 4321)));
}

const tg::Function digits("digits",
                          [](tg::View x) {
                            Tile result = tg::zeros({}, tg::f32);
                            tg::when(x.extent(0) > 0,
                                     [&] { result = x(0) + x(-1) + 10 * digits(x.slice({1}, {x.extent(0) - 1})); });
                            return result;
                          },
                          {.result = tg::f32});

TEST_P(Calls, AViewKeepsItsEdges) {
  EXPECT_THAT(compute([](const tg::View& x) { return digits(x[1].slice({5}, {5}, {-2})); }, counting({2, 4})),
              are({680}));
}

TEST_P(Calls, AFunctionCanBeKeptFromInlining) {
  const tg::Function bump("bump", [](tg::View y, Tile at) { tg::store(y, {at, 1}, y(at, 0) + y(at, 1)); },
                          {.inlined = false});
  const tg::Buffer y = counting({2, 2});
  run(
      [&](InOut all) {
        for (auto i : tg::range(3)) bump(all.permute({1, 0}), i);
      },
      y);
  EXPECT_THAT(numbers_of(y), are({1, 2, 4, 6}));
}

}  // namespace
