// Products of the types and shapes that take each of a GPU's paths. Small whole numbers make every sum exact.

#include <random>

#include "support/devices.hpp"

namespace tegula::testing {
namespace {

class GpuProducts : public DeviceTest {};
TEGULA_RUN_ON(GpuProducts, gpu_choices);

Numbers small_numbers(std::int64_t count, DType type) {
  std::minstd_rand random(count);
  Numbers numbers(count);
  for (double& number : numbers) number = static_cast<double>(random() % 7) - (type == u8 ? 0 : 3);
  return numbers;
}

struct Case {
  DType a, b;
  Shape tile;     // rows, columns and depth
  Shape extents;  // likewise
  bool a_is_turned = false, b_is_turned = false;
  int stages = 0;
};

Numbers product(const Numbers& a, const Numbers& b, const Case& test) {
  const std::int64_t rows = test.extents[0], columns = test.extents[1], depth = test.extents[2];
  Numbers sums(rows * columns);
  for (std::int64_t i = 0; i < rows; ++i)
    for (std::int64_t j = 0; j < columns; ++j)
      for (std::int64_t k = 0; k < depth; ++k)
        sums[i * columns + j] +=
            a[test.a_is_turned ? k * rows + i : i * depth + k] * b[test.b_is_turned ? j * depth + k : k * columns + j];
  return sums;
}

Kernel multiplier(const Case& test) {
  return {"multiply", [test](In a, In b, Out c) {
            const std::int64_t rows = test.tile[0], columns = test.tile[1], depth = test.tile[2];
            const View left = test.a_is_turned ? a.permute({1, 0}) : View(a);
            for (auto [i, j] : tiles(c, {rows, columns})) {
              Tile sum = zeros({rows, columns}, c.dtype());
              auto steps = range(0, left.extent(1), depth);
              for (auto k : test.stages > 0 ? steps.stages(test.stages) : steps)
                sum = mma(
                    load(left, {i, k}, {rows, depth}),
                    test.b_is_turned ? transpose(load(b, {j, k}, {columns, depth})) : load(b, {k, j}, {depth, columns}),
                    sum);
              store(c, {i, j}, sum);
            }
          }};
}

void check(Queue& queue, const Kernel& kernel, const Case& test) {
  const std::int64_t rows = test.extents[0], columns = test.extents[1], depth = test.extents[2];
  const Numbers a = small_numbers(rows * depth, test.a), b = small_numbers(depth * columns, test.b);
  const Buffer c({rows, columns}, size_of(test.a) == 1 ? i32 : f32);
  queue.submit(kernel, buffer_of(test.a, a, test.a_is_turned ? Shape{depth, rows} : Shape{rows, depth}),
               buffer_of(test.b, b, test.b_is_turned ? Shape{columns, depth} : Shape{depth, columns}), c);
  EXPECT_TRUE(numbers_of(c) == product(a, b, test))
      << ::testing::PrintToString(test.tile) << ::testing::PrintToString(test.extents);
}

TEST_P(GpuProducts, OfEveryShapeTypeAndOrder) {
  const Case cases[] = {{bf16, bf16, {128, 256, 64}, {200, 264, 320}},
                        {bf16, bf16, {128, 192, 64}, {200, 264, 320}},
                        {f16, f16, {128, 128, 64}, {136, 136, 200}, true, true},
                        {bf16, bf16, {64, 64, 32}, {67, 70, 99}},  // no row is aligned
                        {f16, f16, {64, 256, 128}, {64, 256, 256}, false, true},
                        {bf16, bf16, {256, 40, 16}, {256, 80, 48}, true},
                        {bf16, bf16, {16, 64, 64}, {24, 128, 192}},
                        {f16, f16, {32, 24, 48}, {64, 48, 96}, true, true},
                        {bf16, bf16, {3, 5, 16}, {8, 8, 32}},
                        {u8, i8, {64, 64, 64}, {80, 80, 160}},
                        {i8, i8, {128, 128, 128}, {128, 144, 384}, false, true},
                        {i8, u8, {16, 8, 32}, {32, 16, 64}, true},
                        {bf16, bf16, {48, 48, 24}, {50, 50, 50}},
                        {f32, f32, {64, 64, 16}, {100, 72, 40}}};
  for (const Case& test : cases) check(queue, multiplier(test), test);
}

TEST_P(GpuProducts, WithFewerTripsThanStages) {
  for (const int stages : {1, 2, 5}) {
    Case test{.a = bf16, .b = bf16, .tile = {64, 64, 64}, .extents = {64, 128, 0}, .stages = stages};
    const Kernel kernel = multiplier(test);
    for (const int trips : {0, 1, 2, 4, 5, 11}) {
      test.extents[2] = 64 * trips;
      check(queue, kernel, test);
    }
  }
}

TEST_P(GpuProducts, UseTf32OnlyOnRequest) {
  Queue asking(Device(GetParam().name, {.tf32 = 1}));
  const Case cases[] = {{f32, f32, {128, 128, 32}, {136, 136, 200}},
                        {f32, f32, {64, 64, 32}, {67, 70, 99}, true},
                        {f32, f32, {16, 24, 8}, {32, 48, 40}, false, true}};
  for (const Case& test : cases) check(asking, multiplier(test), test);

  const double fine = 1 + 0x1p-10 - 0x1p-20,
               rounded = asking.device().target().has_matrix_unit(f32) ? 1 + 0x1p-10 : fine;
  const auto sums_of_eight = [&](Queue& on) {
    const Buffer c({16, 8}, f32);
    on.submit(multiplier({f32, f32, {16, 8, 8}, {}}), buffer_of(f32, Numbers(128, fine), {16, 8}),
              buffer_of(f32, Numbers(64, 1), {8, 8}), c);
    return numbers_of(c);
  };
  EXPECT_THAT(sums_of_eight(queue), ::testing::Each(8 * fine));
  EXPECT_THAT(sums_of_eight(asking), ::testing::Each(8 * rounded));
}

// The second takes the first's sums from their registers.
TEST_P(GpuProducts, InAChain) {
  for (const std::int64_t rows : {16, 64, 128}) {
    const Numbers a = small_numbers(rows * 16, f16), b = small_numbers(16 * 32, f16), c = small_numbers(32 * 24, f16);
    const auto chain = [&](Tile x, Tile y, Tile z) {
      return mma(cast(mma(x, y, zeros({rows, 32}, f32)), f16), z, zeros({rows, 24}, f32));
    };
    EXPECT_EQ(compute(chain, buffer_of(f16, a, {rows, 16}), buffer_of(f16, b, {16, 32}), buffer_of(f16, c, {32, 24})),
              product(product(a, b, {f16, f16, {}, {rows, 32, 16}}), c, {f16, f16, {}, {rows, 24, 32}}));
  }
}

}  // namespace
}  // namespace tegula::testing
