// What can be computed from tiles.

#include <cmath>
#include <limits>

#include "support/devices.hpp"

namespace {

using namespace tg::testing;
using tg::Tile;

constexpr double inf = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();
constexpr tg::DType signed_types[] = {tg::i8, tg::i16, tg::i32, tg::i64, tg::f16, tg::bf16, tg::f32, tg::f64};
constexpr tg::DType unsigned_types[] = {tg::u8, tg::u16, tg::u32, tg::u64};

Tile joined(const tg::Operands& tiles) { return tg::concatenate(tiles, 0); }

TEGULA_DEVICE_SUITE(Tiles);

TEST_P(Tiles, AreMadeFromNumbers) {
  EXPECT_THAT(compute([] { return tg::zeros({3}, tg::bf16); }), are({0, 0, 0}));
  EXPECT_THAT(compute([] { return tg::full({1, 2}, 200, tg::u8); }), are({200, 200}));
  EXPECT_THAT(compute([] { return tg::iota({2, 3}, 0) * 10 + tg::iota({2, 3}, -1); }), are({0, 1, 2, 10, 11, 12}));
  EXPECT_THAT(compute([] { return tg::constant({1.5F, -2.0F}, {2, 1}).named("pair"); }), are({1.5, -2}));
  EXPECT_THAT(compute([] { return tg::constant(std::vector<bool>{true, false}, {2}); }), are({1, 0}));
}

TEST_P(Tiles, ArithmeticWorksInEveryType) {
  const auto formulas = [](Tile a, Tile b) { return joined({a + b, a - b, a * b, a / b, tg::minimum(a, b)}); };
  for (const tg::DType type : signed_types)
    EXPECT_THAT(compute(formulas, buffer_of(type, {6, -8}), buffer_of(type, {3, 2})),
                are({9, -6, 3, -10, 18, -16, 2, -4, 3, -8}))
        << tg::name_of(type);
  for (const tg::DType type : unsigned_types)
    EXPECT_THAT(compute(formulas, buffer_of(type, {6, 200}), buffer_of(type, {3, 1})),
                are({9, 201, 3, 199, 18, 200, 2, 200, 3, 1}))
        << tg::name_of(type);
}

TEST_P(Tiles, BroadcastAsInNumPy) {
  EXPECT_THAT(compute([](Tile column, Tile row) { return column * 10 + row; }, counting({3, 1}), counting({2})),
              are({11, 12, 21, 22, 31, 32}));
}

TEST_P(Tiles, ALiteralTakesTheOtherOperandsType) {
  EXPECT_THAT(compute([](Tile a) { return a + 100; }, buffer_of(tg::u8, {200})), are({44}));
  EXPECT_THAT(compute([](Tile a) { return 0.1 * a; }, buffer_of(tg::f32, {1})), are({0.1F}));
  EXPECT_THAT(compute([](Tile a) { return a + 1; }, buffer_of(tg::bf16, {256})), are({256}));
  EXPECT_THAT(compute(
                  [](Tile a) {
                    Tile total = 0;
                    total += a;
                    return total;
                  },
                  buffer_of(tg::f32, {0.5})),
              are({0.5}));
}

TEST_P(Tiles, IntegerDivisionTruncatesAndNeverTraps) {
  const auto divide = [](Tile a, Tile b) { return joined({a / b, a % b}); };
  const Numbers expected = {-3, 0, -0x1p31, -1, 0, 0};
  EXPECT_THAT(compute(divide, buffer_of(tg::i32, {-7, 5, -0x1p31}), buffer_of(tg::i32, {2, 0, -1})), are(expected));
  EXPECT_THAT(compute([&] { return divide(tg::constant({-7, 5, INT32_MIN}, {3}), tg::constant({2, 0, -1}, {3})); }),
              are(expected));
  EXPECT_THAT(compute([](Tile a) { return joined({a / 2, a % 2, a / 0, a % 0}); }, buffer_of(tg::i64, {-7})),
              are({-3, -1, 0, 0}));
}

TEST_P(Tiles, IntegersWrap) {
  EXPECT_THAT(compute([](Tile a) { return joined({a + 1, -a, tg::abs(a), a * a}); }, buffer_of(tg::i8, {127, -128})),
              are({-128, -127, -127, -128, 127, -128, 1, 0}));
}

TEST_P(Tiles, ScalarsCombineBitByBit) {
  const auto bits = [](Tile a) { return joined({a & 1, 1 & a, a | 1, a ^ 1}); };
  EXPECT_THAT(compute(bits, buffer_of(tg::i32, {6})), are({0, 0, 7, 7}));
}

TEST_P(Tiles, AnOversizedShiftMovesEverythingOut) {
  const auto shift = [](Tile a, Tile count) { return joined({a << count, a >> count}); };
  EXPECT_THAT(compute(shift, buffer_of(tg::i32, {-8, -8, 8, 8}), buffer_of(tg::i32, {2, 32, 33, -1})),
              are({-32, 0, 0, 0, -2, -1, 0, 0}));
  EXPECT_THAT(compute(shift, buffer_of(tg::u8, {255, 255}), buffer_of(tg::u8, {7, 8})), are({128, 0, 1, 0}));
}

TEST_P(Tiles, CompareAndCombineMasks) {
  const tg::Buffer left = buffer_of(tg::f32, {1, 2, nan});
  const tg::Buffer right = buffer_of(tg::f32, {2, 2, 2});
  EXPECT_THAT(compute([](Tile a, Tile b) { return joined({a == b, a != b, a<b, a <= b, a> b, a >= b}); }, left, right),
              are({0, 1, 0, 1, 0, 1, 1, 0, 0, 1, 1, 0, 0, 0, 0, 0, 1, 0}));
  EXPECT_THAT(compute([](Tile a, Tile b) { return joined({a & b, a | b, a ^ b, !a}); },
                      buffer_of(tg::boolean, {1, 1, 0}), buffer_of(tg::boolean, {1, 0, 0})),
              are({1, 0, 0, 1, 1, 0, 0, 1, 0, 0, 0, 1}));
  EXPECT_THAT(compute([](Tile a) { return tg::select(a < 2, a, -1); }, left), are({1, -1, -1}));
  EXPECT_THAT(compute([](Tile a) { return joined({a > 1, ~a == 0}); }, buffer_of(tg::u32, {0x1p32 - 1})), are({1, 1}));
}

TEST_P(Tiles, ExtremesPropagateNaN) {
  EXPECT_THAT(compute([](Tile a, Tile b) { return joined({tg::maximum(a, b), tg::minimum(a, b)}); },
                      buffer_of(tg::f32, {nan, 1, 1}), buffer_of(tg::f32, {2, nan, 2})),
              are({nan, nan, 2, nan, nan, 1}));
  Numbers rows(2 * 37, 1);
  rows[20] = nan;
  EXPECT_THAT(compute([](Tile a) { return joined({tg::max(a, 1), tg::min(a, 1)}); }, buffer_of(tg::f32, rows, {2, 37})),
              are({nan, 1, nan, 1}));
}

TEST_P(Tiles, CastsSaturateAndRoundToEven) {
  const tg::Buffer reals = buffer_of(tg::f32, {-1.9, 1.9, 300, -inf, 3e10, nan});
  EXPECT_THAT(compute([](Tile a) { return tg::cast(a, tg::u8); }, reals), are({0, 1, 255, 0, 255, 0}));
  EXPECT_THAT(compute([](Tile a) { return tg::cast(a, tg::i32); }, reals), are({-1, 1, 300, -0x1p31, 0x1p31 - 1, 0}));
  EXPECT_THAT(compute([](Tile a) { return tg::cast(a, tg::boolean); }, buffer_of(tg::f32, {-0.0, 0.5, nan})),
              are({0, 1, 1}));
  EXPECT_THAT(compute([](Tile a) { return tg::cast(a, tg::i8); }, buffer_of(tg::i32, {200, -129})), are({-56, 127}));
  EXPECT_THAT(
      compute([](Tile a) { return tg::cast(a, tg::f16); }, buffer_of(tg::f32, {2049, 2051, 65520, 0x3p-25, nan})),
      are({2048, 2052, inf, 0x1p-23, nan}));
  EXPECT_THAT(compute([](Tile a) { return tg::cast(a, tg::bf16); }, buffer_of(tg::f32, {257, 259, nan})),
              are({256, 260, nan}));
  EXPECT_THAT(compute([](Tile a) { return tg::bitcast(a, tg::u32); }, buffer_of(tg::f32, {1})), are({0x3f800000}));
}

TEST_P(Tiles, Round) {
  EXPECT_THAT(compute([](Tile a) { return joined({tg::floor(a), tg::ceil(a), tg::round(a)}); },
                      buffer_of(tg::f32, {-1.5, 2.5, 2.75})),
              are({-2, 2, 2, -1, 3, 3, -2, 2, 3}));
}

TEST_P(Tiles, MathsFunctionsTakeEveryFloatType) {
  constexpr double x = 0.75;
  const Numbers expected = {std::sqrt(x),
                            1 / std::sqrt(x),
                            std::exp(x),
                            std::log(x),
                            std::pow(x, x),
                            std::sin(x),
                            std::cos(x),
                            std::tanh(x),
                            std::erf(x),
                            1 / (1 + std::exp(-x)),
                            x * std::erfc(-x / std::sqrt(2)) / 2};
  const auto functions = [](Tile a) {
    return joined({tg::sqrt(a), tg::rsqrt(a), tg::exp(a), tg::log(a), tg::pow(a, a), tg::sin(a), tg::cos(a),
                   tg::tanh(a), tg::erf(a), tg::sigmoid(a), tg::gelu(a)});
  };
  for (const auto& [type, error] : {std::pair{tg::bf16, 1e-2}, {tg::f16, 1e-3}, {tg::f32, 1e-6}, {tg::f64, 1e-15}})
    EXPECT_THAT(compute(functions, buffer_of(type, {x})), testing::Pointwise(testing::DoubleNear(error), expected));
}

TEST_P(Tiles, ReduceAlongAnyAxis) {
  const tg::Buffer cube = counting({2, 2, 3});
  EXPECT_THAT(compute([](Tile a) { return tg::sum(a, 0); }, cube), are({8, 10, 12, 14, 16, 18}));
  EXPECT_THAT(compute([](Tile a) { return tg::max(a, 1); }, cube), are({4, 5, 6, 10, 11, 12}));
  EXPECT_THAT(compute([](Tile a) { return tg::min(a, -1); }, cube), are({1, 4, 7, 10}));
  EXPECT_THAT(compute([](Tile a) { return tg::count(a > 4, 2); }, cube), are({0, 2, 3, 3}));
  EXPECT_THAT(compute([](Tile a) { return a - tg::max(a, 1, tg::keep); }, counting({2, 2})), are({-1, 0, -1, 0}));
  EXPECT_THAT(compute([](Tile a) { return joined({tg::prefix_sum(a, 0), tg::prefix_sum(a, 1)}); }, counting({2, 3})),
              are({1, 2, 3, 5, 7, 9, 1, 3, 6, 4, 9, 15}));
}

TEST_P(Tiles, ArgmaxGivesTheFirstMaximumOrTheFirstNaN) {
  Numbers rows(3 * 40, -inf);
  rows[17] = rows[33] = rows[40 + 2] = 5;
  rows[40 + 19] = rows[40 + 35] = nan;
  EXPECT_THAT(compute([](Tile a) { return tg::argmax(a, 1); }, buffer_of(tg::f32, rows, {3, 40})), are({17, 19, 0}));
}

TEST_P(Tiles, APaddedMaximumSeesOnlyTheData) {
  const auto greatest = [](tg::In x) { return tg::max(tg::load(x, {0}, {8}, tg::Pad::lowest), 0); };
  const auto least = [](tg::In x) { return tg::min(tg::load(x, {0}, {8}, tg::Pad::highest), 0); };
  for (const tg::DType type : signed_types) EXPECT_THAT(compute(greatest, buffer_of(type, {-3, -1, -2})), are({-1}));
  for (const tg::DType type : unsigned_types) EXPECT_THAT(compute(least, buffer_of(type, {3, 1, 2})), are({1}));
  EXPECT_THAT(compute(greatest, buffer_of(tg::boolean, {0, 0})), are({0}));
}

TEST_P(Tiles, ExtentsNeedNotBePowersOfTwo) {
  EXPECT_THAT(compute([](Tile a) { return tg::sum(a, 0); }, counting({48})), are({1176}));
  EXPECT_THAT(compute([](Tile a, Tile b) { return tg::mma(a, b, tg::zeros({3, 5}, tg::f32)); },
                      buffer_of(tg::f32, Numbers(72, 1), {3, 24}), buffer_of(tg::f32, Numbers(120, 1), {24, 5})),
              are(Numbers(15, 24)));
}

TEST_P(Tiles, SumsOfHalvesAccumulateInF32) {
  EXPECT_THAT(compute([](Tile a) { return tg::sum(a, 0); }, buffer_of(tg::bf16, Numbers(512, 1))), are({512}));
}

TEST_P(Tiles, Rearrange) {
  const tg::Buffer matrix = counting({2, 3});
  EXPECT_THAT(compute([](Tile a) { return tg::transpose(a); }, matrix), are({1, 4, 2, 5, 3, 6}));
  EXPECT_THAT(compute([](Tile a) { return tg::transpose(a, {2, 0, 1}); }, counting({2, 2, 2})),
              are({1, 3, 5, 7, 2, 4, 6, 8}));
  EXPECT_THAT(compute([](Tile a) { return tg::sum(tg::reshape(a, {3, 2}), 1); }, matrix), are({3, 7, 11}));
  EXPECT_THAT(compute([](Tile a) { return tg::slice(a, {0, 2}, {2, 2}, {1, -2}); }, matrix), are({3, 1, 6, 4}));
  EXPECT_THAT(compute([](Tile a) { return tg::broadcast(tg::slice(a, {1, 0}, {1, 2}), {2, 2}); }, matrix),
              are({4, 5, 4, 5}));
  EXPECT_THAT(compute([](Tile a, Tile b) { return tg::concatenate({a, -b}, 1); }, matrix, counting({2, 1})),
              are({1, 2, 3, -1, 4, 5, 6, -2}));
}

TEST_P(Tiles, MmaTakesEachCombinationOfTypes) {
  using enum tg::DType;
  const auto product = [](Tile a, Tile b, Tile acc) { return tg::mma(a, b, acc); };
  for (const auto& [factor, sum] :
       {std::pair{f32, f32}, {f64, f64}, {f16, f32}, {bf16, f32}, {f16, f16}, {i8, i32}, {u8, i32}, {i64, i64}})
    EXPECT_THAT(compute(product, counting({2, 1, 3}, factor), counting({3, 2}, factor), counting({2, 1, 2}, sum)),
                are({23, 30, 52, 68}))
        << tg::name_of(factor);
  EXPECT_THAT(
      compute(product, buffer_of(u8, {250, 250}, {1, 2}), buffer_of(i8, {120, 120}, {2, 1}), tg::Buffer({1, 1}, i32)),
      are({60000}));
  // No bit of an f32 operand is dropped.
  EXPECT_THAT(compute(product, buffer_of(f32, {1 + 0x1p-23}), counting({1, 1}), tg::Buffer({1}, f32)),
              are({1 + 0x1p-23}));
}

// Too small for tensor cores, so NVRTC sees sums of products of bytes, which it would like to make dot products.
TEST_P(Tiles, ANarrowMmaOfBytesKeepsTheirSigns) {
  constexpr int rows = 128, depth = 8, columns = 2;
  Numbers a, b, expected;
  for (int at = 0; at < rows * depth; ++at) a.push_back(at * 37 % 256 - 128);
  for (int at = 0; at < depth * columns; ++at) b.push_back(at * 91 % 256 - 128);
  for (int at = 0; at < rows * columns; ++at) {
    double& sum = expected.emplace_back();
    for (int k = 0; k < depth; ++k) sum += a[at / columns * depth + k] * b[k * columns + at % columns];
  }
  const auto product = [](Tile left, Tile right) { return tg::mma(left, right, tg::zeros({rows, columns}, tg::i32)); };
  EXPECT_THAT(compute(product, buffer_of(tg::i8, a, {rows, depth}), buffer_of(tg::i8, b, {depth, columns})),
              are(expected));
}

// The cpu makes such a product in its destination, where that has room.
TEST_P(Tiles, AStoredProductTouchesOnlyItsOwnElements) {
  for (const tg::Shape& tile : {tg::Shape{7, 80}, {7, 1}, {1, 3}}) {
    const tg::Kernel product("product", [&](tg::In a, tg::In b, tg::Out c) {
      for (auto at : tg::tiles(c, tile)) {
        Tile sum = tg::zeros(tile, tg::i32);
        for (auto k : tg::range(0, a.extent(1), 2))
          sum = tg::mma(tg::load(a, {at[0], k}, {tile[0], 2}), tg::load(b, {k, at[1]}, {2, tile[1]}), sum);
        tg::store(c, at, sum);
      }
    });
    for (const auto& [rows, depth, columns] : {std::tuple{14, 4, 160}, {9, 3, 147}, {9, 0, 81}}) {
      const tg::Buffer frame = counting({rows + 2, columns + 2}, tg::i32);
      Numbers expected = numbers_of(frame);
      for (int at = 0; at < rows * columns; ++at) {
        const int i = at / columns, j = at % columns;
        double& sum = expected[(i + 1) * (columns + 2) + j + 1] = 0;
        for (int k = 0; k < depth; ++k) sum += (i * depth + k + 1) * (k * columns + j + 1);
      }
      queue.submit(product, counting({rows, depth}, tg::i32), counting({depth, columns}, tg::i32),
                   frame.slice({1, 1}, {rows, columns}));
      EXPECT_THAT(numbers_of(frame), are(expected)) << rows << " x " << depth << " x " << columns;
    }
  }
}

TEST_P(Tiles, AProductMayReplaceItsOwnOperand) {
  const tg::Buffer matrix = counting({2, 2});
  run(
      [](tg::InOut x) {
        const Tile a = load_all(x);
        tg::store(x, {0, 0}, tg::mma(a, a, tg::zeros({2, 2}, tg::f32)));
      },
      matrix);
  EXPECT_THAT(numbers_of(matrix), are({7, 10, 15, 22}));
}

}  // namespace
