// What is particular to running on a GPU.

#include <cmath>

#include "support/devices.hpp"
#include "support/failures.hpp"

namespace tegula::testing {
namespace {

class Gpu : public DeviceTest {};
TEGULA_RUN_ON(Gpu, gpu_choices);

const Kernel add_one("add_one", [](InOut x) {
  for (auto [i] : tiles(x, {256})) store(x, {i}, load(x, {i}, {256}) + 1);
});

TEST_P(Gpu, RunningOutOfMemoryIsAnErrorAndLosesNothing) {
  const Buffer small = counting({3});
  queue.submit(add_one, small);
  float ends[1] = {};
  const Buffer huge = Buffer::wrap(ends, f32, {std::int64_t{1} << 40});
  EXPECT_THAT([&] { queue.submit(add_one, huge); }, fails_with(ErrorKind::device, "4398046511104 bytes"));
  queue.submit(add_one, small);
  EXPECT_THAT(numbers_of(small), are({3, 4, 5}));
}

// Its tile is too large for registers and shared memory, so each block needs room in the stream's workspace.
TEST_P(Gpu, AReplayOutlivesItsWorkspace) {
  const Kernel turn("turn", [](InOut x) {
    for (auto [i, j] : tiles(x, {256, 256})) store(x, {i, j}, transpose(load(x, {i, j}, {256, 256})));
  });
  const Buffer one = counting({256, 256}), many = counting({1024, 256});
  for (int round = 0; round < 3; ++round) queue.submit(turn, one);
  for (int round = 0; round < 2; ++round) queue.submit(turn, many);
  queue.submit(turn, one);
  EXPECT_TRUE(numbers_of(one) == numbers_of(counting({256, 256})));
  EXPECT_TRUE(numbers_of(many) == numbers_of(counting({1024, 256})));
}

TEST_P(Gpu, ChainsOfIntegerMaximaKeepTheirNegations) {
  const Kernel extremes("extremes", [](In x, Out y) {
    const auto row = [&](std::int64_t index) { return cast(load(x[index], {0}, {32}), i32); };
    const Tile a = -minimum(row(0), 0), b = -minimum(row(1), 0), c = -minimum(row(2), 0), d = row(3);
    const Tile by_hand = select(d < a, d, a);
    for (std::int64_t index = 0; const Tile& result : {maximum(maximum(a, b), c), maximum(maximum(d, a), b),
                                                       select(by_hand < c, by_hand, c), maximum(abs(d), b)})
      store(y[index++], {0}, cast(result, f32));
  });
  Numbers xs, expected(128);
  for (int index = 0; index < 128; ++index) xs.push_back(index * 37 % 41 - 30);
  for (size_t at = 0; at < 32; ++at) {
    const auto negated = [&](size_t row) { return std::max(-xs[32 * row + at], 0.0); };
    const double a = negated(0), b = negated(1), c = negated(2), d = xs[96 + at];
    for (size_t row = 0;
         const double each : {std::max({a, b, c}), std::max({d, a, b}), std::min({d, a, c}), std::max(std::abs(d), b)})
      expected[32 * row++ + at] = each;
  }
  const Buffer y({4, 32}, f32);
  queue.submit(extremes, buffer_of(f32, xs, {4, 32}), y);
  EXPECT_EQ(numbers_of(y), expected);
}

TEST_P(Gpu, RoughMathsIsAsGoodAsItsResultsType) {
  Numbers xs;
  for (int step = -1024; step < 1024; ++step) xs.push_back(step / 100.0);
  const auto body = [](In x, Out y) {
    const Tile all = load(x, {0}, {2048});
    for (std::int64_t row = 0; const Tile& result : {exp(all), sigmoid(all), gelu(all), 1 / (all + 11)})
      store(y[row++], {0}, cast(result, y.dtype()));
  };
  const auto results = [&](DType type, bool rough) {
    const Buffer y({4, 2048}, type);
    queue.submit(Kernel("maths", body, {.rough = rough}), buffer_of(f32, xs, {2048}), y);
    return numbers_of(y);
  };
  const Numbers exact = results(f32, false), rough = results(f16, true);
  EXPECT_TRUE(results(f32, true) == exact);
  for (std::size_t index = 0; index < exact.size(); ++index)
    ASSERT_NEAR(rough[index], exact[index], std::max(std::abs(exact[index]) * 0x1.02p-11, 0x1.02p-25)) << index;
}

// Making `b` passes elements between threads, so a barrier falls between the staging of the two factors. The sum that
// follows then wants the shared memory that `a` lies in.
TEST_P(Gpu, AReductionWaitsForTheProductBeforeIt) {
  using Factor = std::function<Tile(const Tile&)>;
  const Factor shifted = [](const Tile& b) { return transpose(b - max(b, 1, keep)); };
  const Factor joined = [](const Tile& b) {
    return concatenate({slice(b, {32, 0}, {32, 64}), slice(b, {0, 0}, {32, 64})}, 0);
  };
  for (const Factor& make : {shifted, joined})
    for (const DType type : {f32, f16})
      for (const std::int64_t rows : {4, 64}) {
        const Kernel scores("scores", [&](In a, In b, Out y) {
          const Tile product =
              mma(load(a, {0, 0}, {rows, 64}), make(load(b, {0, 0}, {64, 64})), zeros({rows, 64}, f32));
          store(y, {0}, sum(product, 1));
        });
        const auto small_numbers = [&](std::int64_t height) {
          Numbers numbers;
          for (std::int64_t index = 0; index < height * 64; ++index) numbers.push_back(double(index * index % 13 - 6));
          return buffer_of(type, numbers, {height, 64});
        };
        const auto sums_on = [&](Queue& on) {
          const Buffer y({rows}, f32);
          on.submit(scores, small_numbers(rows), small_numbers(64), y);
          return numbers_of(y);
        };
        Queue interpreter("interp");
        EXPECT_EQ(sums_on(queue), sums_on(interpreter)) << name_of(type) << " in " << rows << " rows";
      }
}

}  // namespace
}  // namespace tegula::testing
