// Products of bytes and 16-bit floats with each kind of dot-product instruction. A kind that the host has runs
// natively, and any other through its emulation.

#include <random>

#include "support/dot_products.hpp"

namespace tegula::testing {
namespace {

struct Case {
  Shape tile, extents;  // rows, columns and depth
};

// Bytes are often extreme, so that pairs of their products pass 16 bits. Floats are small, so that sums are exact.
Numbers random_numbers(std::int64_t count, DType type) {
  std::minstd_rand random(count + static_cast<int>(type));
  Numbers numbers(count);
  for (double& number : numbers) {
    const auto byte = static_cast<double>(random() % 2 == 0 ? random() % 256 : random() % 2 * 255);
    number = type == u8 ? byte : type == i8 ? byte - 128 : static_cast<double>(random() % 15) - 7;
  }
  return numbers;
}

class DotProducts : public DotProductTest {
 protected:
  void check(DType left, DType right, const Case& test, bool is_packed) {
    const std::int64_t rows = test.extents[0], columns = test.extents[1], depth = test.extents[2];
    const Numbers a = random_numbers(rows * depth, left), b = random_numbers(depth * columns, right);
    Numbers expected(rows * columns, 1);
    for (std::int64_t at = 0; at < rows * columns; ++at)
      for (std::int64_t k = 0; k < depth; ++k)
        expected[at] += a[at / columns * depth + k] * b[k * columns + at % columns];

    const Kernel kernel("multiply", [&tile = test.tile](In x, In w, Out y) {
      for (auto [i, j] : tiles(y, {tile[0], tile[1]})) {
        Tile sum = zeros({tile[0], tile[1]}, y.dtype());
        for (auto k : range(0, x.extent(1), tile[2])) {
          const Tile weights = load(w, {k, j}, {tile[2], tile[1]});
          sum = mma(load(x, {i, k}, {tile[0], tile[2]}), x.dtype() == f32 ? cast(weights, f32) : weights, sum);
        }
        store(y, {i, j}, sum + 1);
      }
    });
    const Buffer weights = buffer_of(right, b, {depth, columns}), y({rows, columns}, size_of(left) == 1 ? i32 : f32);
    queue.submit(kernel, buffer_of(left, a, {rows, depth}), is_packed ? pack(weights, queue.device()) : weights, y);
    EXPECT_TRUE(numbers_of(y) == expected) << name_of(left) << " by " << name_of(right)
                                           << (is_packed ? " packed " : " ") << ::testing::PrintToString(test.tile);
  }
};

INSTANTIATE_TEST_SUITE_P(With, DotProducts,
                         ::testing::Values(Unit{"none", 128, 16}, Unit{"avx2", 256, 16}, Unit{"avx2", 512, 32},
                                           Unit{"vnni", 256, 16}, Unit{"bf16", 512, 32}, Unit{"amx", 512, 32},
                                           Unit{"arm", 128, 32}),
                         ::testing::PrintToStringParamName());

TEST_P(DotProducts, OfBytesWithAnySigns) {
  for (const DType left : {u8, i8})
    for (const DType right : {i8, u8}) check(left, right, {{50, 64, 64}, {67, 70, 150}}, left == u8);
}

TEST_P(DotProducts, OfEveryShape) {
  const Case cases[] = {{{1, 64, 128}, {1, 130, 2300}},  // more than one batch
                        {{40, 48, 48}, {40, 48, 96}},
                        {{12, 8, 8}, {13, 19, 21}},  // narrower than a panel
                        {{11, 17, 7}, {11, 17, 7}}};
  for (const Case& test : cases) {
    check(u8, i8, test, true);
    check(bf16, bf16, test, true);
  }
  check(u8, i8, cases[3], false);
  check(bf16, bf16, cases[3], false);
}

TEST_P(DotProducts, OfFloatsAndNarrowerWeights) {
  for (const DType right : {bf16, f16}) check(f32, right, {{7, 64, 32}, {9, 130, 77}}, true);
}

// The row after the tile shares its words with the tile's last.
TEST_P(DotProducts, IgnoreWhatFollowsAnOddDepth) {
  Numbers weights(4 * 16, 1);
  std::fill(weights.end() - 16, weights.end(), NAN);
  const Buffer y({2, 16}, f32);
  const Kernel kernel("three_rows", [](In x, In w, Out sums) {
    store(sums, {0, 0}, mma(load(x, {0, 0}, {2, 3}), load(w, {0, 0}, {3, 16}), zeros({2, 16}, f32)));
  });
  queue.submit(kernel, buffer_of(bf16, Numbers(8, 2), {2, 4}), pack(buffer_of(bf16, weights, {4, 16}), queue.device()),
               y);
  EXPECT_THAT(numbers_of(y), ::testing::Each(6));
}

TEST_P(DotProducts, LeavePackedWeightsReadable) {
  for (const DType type : {i8, bf16}) {
    const Numbers numbers = random_numbers(11 * 70, type);
    const Buffer y({11, 70}, type);
    const Kernel kernel("copy", [](In w, Out copy) {
      for (auto [i, j] : tiles(copy, {8, 64})) store(copy, {i, j}, load(w, {i, j}, {8, 64}));
    });
    queue.submit(kernel, pack(buffer_of(type, numbers, {11, 70}), queue.device()), y);
    EXPECT_EQ(numbers_of(y), numbers);
  }
}

}  // namespace
}  // namespace tegula::testing
