// Products with quantised weights, on every device and with each kind of dot-product instruction.

#include <cmath>
#include <random>

#include "support/dot_products.hpp"

namespace tegula::testing {
namespace {

using std::int64_t;

struct Case {
  int bits;
  int64_t block;
  Shape tile, extents;  // rows, columns and depth
  bool has_zeros = false;
  bool is_packed = true;
};

// The scales are powers of two and the integers are often extreme, so all sums are exact and many pass 16 bits.
void check(Queue& queue, const Case& test, DType rows_type) {
  const int64_t rows = test.extents[0], columns = test.extents[1], depth = test.extents[2], blocks = depth / test.block;
  const int64_t in_word = 32 / test.bits, greatest = (1 << test.bits) - 1;
  std::minstd_rand random(depth + test.bits);
  const auto numbers = [&](int64_t count, int64_t least, int64_t most) {
    Numbers made(count);
    for (double& number : made)
      number = double(random() % 2 == 0   ? least + int64_t(random()) % (most - least + 1)
                      : random() % 4 == 0 ? least
                                          : most);
    return made;
  };
  const Numbers a = numbers(rows * depth, -128, 127), b = numbers(depth * columns, 0, greatest);
  const Numbers a_scales = numbers(rows * blocks, 1, rows_type == i8 ? 2 : 1),
                b_scales = numbers(blocks * columns, 1, 2);
  const int64_t middle = (greatest + 1) / 2;
  const Numbers zeros = numbers(blocks * columns, test.has_zeros ? 0 : middle, test.has_zeros ? greatest : middle);
  Numbers words(depth / in_word * columns), expected(rows * columns, 1);
  for (int64_t k = 0; k < depth; ++k)
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t block = k / test.block, place = block * columns + column;
      words[k / in_word * columns + column] += std::ldexp(b[k * columns + column], int(k % in_word) * test.bits);
      for (int64_t row = 0; row < rows; ++row)
        expected[row * columns + column] += a[row * depth + k] * a_scales[row * blocks + block] *
                                            (b[k * columns + column] - zeros[place]) * b_scales[place];
    }

  const Kernel kernel("multiply", [&](In x, In x_scales, In w, In w_scales, In w_zeros, Out y) {
    const int64_t height = test.tile[0], width = test.tile[1], step = test.tile[2];
    for (auto [i, j] : tiles(y, {height, width})) {
      Tile sum = full({height, width}, 1, f32);
      for (auto k : range(0, x.extent(1), step)) {
        const Tile block = k / test.block, left = load(x, {i, k}, {height, step});
        BlockScaled weights{load(w, {k / in_word, j}, {step / in_word, width}),
                            load(w_scales, {block, j}, {step / test.block, width}), test.bits};
        if (test.has_zeros) weights.zeros = load(w_zeros, {block, j}, {step / test.block, width});
        if (left.dtype() != i8) sum = mma(left, weights, sum);
        else sum = mma(QuantisedRows{left, load(x_scales, {i, block}, {height, step / test.block})}, weights, sum);
      }
      store(y, {i, j}, sum);
    }
  });
  const auto weights = [&](DType type, const Numbers& values) {
    const Buffer plain = buffer_of(type, values, {std::ssize(values) / columns, columns});
    return test.is_packed ? pack(plain, queue.device()) : plain;
  };
  const Buffer y({rows, columns}, f32);
  queue.submit(kernel, buffer_of(rows_type, a, {rows, depth}), buffer_of(f32, a_scales, {rows, blocks}),
               weights(u32, words), weights(test.has_zeros ? f16 : f32, b_scales), weights(f16, zeros), y);
  EXPECT_TRUE(numbers_of(y) == expected) << name_of(rows_type) << " by " << test.bits << " bits, in tiles of "
                                         << ::testing::PrintToString(test.tile);
}

TEGULA_DEVICE_SUITE(BlockScaledMma);

TEST_P(BlockScaledMma, MultipliesBytesAndFloats) {
  for (const DType type : {i8, f32}) {
    check(queue, {4, 16, {4, 16, 32}, {5, 19, 96}, true}, type);
    check(queue, {8, 32, {8, 16, 32}, {9, 16, 64}}, type);
  }
}

// On tensor cores these are unpacked in registers. The last has more blocks than a whole number for each warp.
TEST_P(BlockScaledMma, MultipliesAFewRowsOfHalves) {
  check(queue, {4, 32, {1, 16, 256}, {2, 40, 512}}, bf16);
  check(queue, {2, 64, {3, 32, 128}, {4, 32, 256}, true}, f16);
  check(queue, {8, 16, {16, 48, 32}, {19, 50, 64}, true}, bf16);
  check(queue, {8, 32, {8, 16, 64}, {8, 16, 64}}, f16);
  check(queue, {4, 128, {9, 32, 384}, {9, 64, 384}, true}, f16);
}

TEST_P(BlockScaledMma, RoundsEachBlockToItsOwnScale) {
  Numbers x(64);
  for (size_t at = 0; at < 16; ++at) {
    x[at] = (double(at) - 15) * 16.9;
    x[32 + at] = at == 3 ? 0.127 : 0.0104;
    x[48 + at] = at == 5 ? NAN : 1;
  }
  const Kernel kernel("round", [](In given, Out bytes, Out scales) {
    const QuantisedRows rounded = quantise_rows(load(given, {0, 0}, {2, 32}), 16);
    store(bytes, {0, 0}, rounded.bytes);
    store(scales, {0, 0}, rounded.scales);
  });
  const Buffer bytes({2, 32}, i8), scales({2, 2}, f32);
  queue.submit(kernel, buffer_of(f32, x, {2, 32}), bytes, scales);
  Numbers expected(64);
  for (size_t at = 0; at < 16; ++at) {
    expected[at] = std::nearbyint((double(at) - 15) * 127 / 15);
    expected[32 + at] = at == 3 ? 127 : 10;
  }
  EXPECT_EQ(numbers_of(bytes), expected);
  using ::testing::DoubleNear;
  EXPECT_THAT(numbers_of(scales), ::testing::ElementsAre(DoubleNear(15 * 16.9 / 127, 1e-6), 0, DoubleNear(0.001, 1e-9),
                                                         ::testing::IsNan()));
}

class ScaledDotProducts : public DotProductTest {};

INSTANTIATE_TEST_SUITE_P(With, ScaledDotProducts,
                         ::testing::Values(Unit{"none", 128, 16}, Unit{"avx2", 256, 16}, Unit{"avx2", 512, 32},
                                           Unit{"vnni", 256, 16}, Unit{"vnni", 512, 32}, Unit{"arm", 128, 32}),
                         ::testing::PrintToStringParamName());

TEST_P(ScaledDotProducts, OfEveryWidthAndShape) {
  const Case cases[] = {{4, 32, {1, 64, 128}, {1, 130, 256}},
                        {4, 32, {20, 128, 64}, {23, 150, 192}, true},
                        {8, 64, {4, 64, 64}, {3, 64, 128}, true},
                        {8, 32, {7, 64, 32}, {7, 70, 64}},
                        {2, 16, {9, 21, 48}, {9, 25, 96}, true, false},  // narrower than a panel
                        {2, 128, {1, 1, 128}, {2, 2, 128}, false, false}};
  for (const Case& test : cases)
    for (const DType type : {i8, f32}) check(queue, test, type);
}

}  // namespace
}  // namespace tegula::testing
