// Reading and writing memory.

#include <sys/mman.h>

#include <limits>

#include "support/devices.hpp"

namespace {

using namespace tg::testing;
using tg::In;
using tg::InOut;
using tg::Tile;

TEGULA_DEVICE_SUITE(Views);

TEST_P(Views, WhatHangsOverReadsAsThePad) {
  const tg::Buffer matrix = counting({2, 2});
  EXPECT_THAT(compute([](In x) { return tg::load(x, {-1, 1}, {2, 3}); }, matrix), are({0, 0, 0, 2, 0, 0}));
  EXPECT_THAT(compute([](In x) { return tg::load(x, {1, -1}, {4}, 7); }, matrix), are({7, 3, 4, 7}));
  EXPECT_THAT(compute([](In x) { return tg::load(x, {2, 0}, {2}, x(1, 0)); }, matrix), are({3, 3}));
  EXPECT_THAT(compute([](In x) { return tg::valid(x, {1, -1}, {2, 3}); }, matrix), are({0, 1, 1, 0, 0, 0}));
  EXPECT_THAT(compute([](In x) { return x(1, 1) + x(0, 2) + x(-1, 0); }, matrix), are({4}));
  EXPECT_THAT(compute([](In x) { return tg::load(x, {0}, {2}, 7); }, tg::Buffer({0}, tg::f32)), are({7, 7}));
}

TEST_P(Views, PaddingDoesNotSurviveArithmetic) {
  const auto sums = [](In x) {
    const Tile powers = tg::exp(tg::load(x, {0}, {8}));
    return tg::sum(powers, 0) * 10 + tg::sum(tg::select(tg::valid(x, {0}, {8}), powers, 0), 0);
  };
  EXPECT_THAT(compute(sums, tg::Buffer({3}, tg::f32)), are({83}));
}

TEST_P(Views, WhatHangsOverIsNeverWritten) {
  const tg::Buffer whole({3, 4}, tg::i32);
  run([](InOut y) { tg::store(y, {-1, -1}, tg::full({4, 20}, 1, tg::i32)); }, whole.slice({1, 1}, {1, 2}));
  EXPECT_THAT(numbers_of(whole), are({0, 0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 0}));
}

TEST_P(Views, NoIndexWrapsRoundIntoRange) {
  const tg::Kernel kernel("far", [](InOut x, tg::Scalar at, tg::Out y) {
    tg::store(y, {0}, tg::load(x, {at}, {4}, 9) + tg::load(x.slice({at}, {8}, {4}), {at}, {4}));
    tg::store(x, {at}, tg::zeros({4}, tg::f32));
  });
  const tg::Buffer x = counting({4});
  const tg::Buffer y({4}, tg::f32);
  for (const std::int64_t at : {INT64_MAX, INT64_MAX - 1, INT64_MIN, INT64_C(1) << 62, INT64_C(1) << 32}) {
    queue.submit(kernel, x, at, y);
    EXPECT_THAT(numbers_of(y), are({9, 9, 9, 9})) << at;
  }
  EXPECT_THAT(numbers_of(x), are({1, 2, 3, 4}));
}

TEST_P(Views, ASliceIsBoundedByItselfAndByItsParent) {
  const tg::Buffer line = counting({6});
  EXPECT_THAT(compute([](In x) { return tg::load(x.slice({2}, {2}), {-1}, {4}); }, line), are({0, 3, 4, 0}));
  EXPECT_THAT(compute([](In x) { return tg::load(x.slice({1}, {3}).slice({-1}, {9}), {0}, {5}); }, line),
              are({0, 2, 3, 4, 0}));
  EXPECT_THAT(compute([](In x) { return tg::load(x.slice({-1}, {9}, {2}), {0}, {5}); }, line), are({0, 2, 4, 6, 0}));
  EXPECT_THAT(compute([](In x) { return tg::load(x.slice({4}, {x.extent(0) / 2}, {-1}), {0}, {4}); }, line),
              are({5, 4, 3, 0}));
}

TEST_P(Views, AxesAreDroppedPermutedSplitAndRepeated) {
  const tg::Buffer matrix = counting({2, 3});
  EXPECT_THAT(compute([](In x) { return load_all(x[1]); }, matrix), are({4, 5, 6}));
  EXPECT_THAT(compute([](In x) { return load_all(x[2]); }, matrix), are({0, 0, 0}));
  EXPECT_THAT(compute([](In x) { return load_all(x.permute({1, 0})); }, matrix), are({1, 4, 2, 5, 3, 6}));
  EXPECT_THAT(compute([](In x) { return load_all(x.split(1, 2)); }, matrix), are({1, 2, 3, 0, 4, 5, 6, 0}));
  EXPECT_THAT(compute([](In x) { return tg::load(x[0].broadcast(1, 2), {1, 0}, {2, 3}); }, matrix),
              are({2, 2, 0, 3, 3, 0}));
}

TEST_P(Views, AnswerQuestions) {
  const auto extents = [](In x) {
    EXPECT_EQ(x.dtype(), tg::i16);
    EXPECT_EQ(x.split(0, 2).rank(), 3);
    return x.extent(0) * 100 + x.extent(-1) * 10 + x.split(0, 2).extent(0);
  };
  EXPECT_THAT(compute(extents, counting({5, 7}, tg::i16)), are({573}));
}

TEST_P(Views, AnyStridesAndAlignmentWork) {
  alignas(64) float data[80];
  std::iota(std::begin(data), std::end(data), 0.0F);
  const tg::Kernel total("total", [](In x, tg::Out y) { tg::store(y, {0}, tg::sum(tg::load(x, {0}, {32}), 0)); });
  const tg::Buffer y({1}, tg::f32);
  for (const auto& [first, stride] : {std::pair{0, 1}, {1, 1}, {3, 2}, {70, -1}, {5, 0}}) {
    queue.submit(total, tg::Buffer::wrap(data + first, {32}, {stride}), y);
    EXPECT_THAT(numbers_of(y), are({32.0 * first + 496 * stride}));
  }
}

TEST_P(Views, OffsetsTakeSixtyFourBits) {
  constexpr std::size_t offset = 2'293'760'000;
  constexpr std::size_t bytes = offset + 2;
  if (is_simulated() && std::cmp_less(queue.device().target().capacity(tg::Space::global), bytes))
    GTEST_SKIP() << "the device's memory is smaller";
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  auto* data = static_cast<std::uint8_t*>(memory);
  data[offset] = 7;
  run(
      [](InOut x, tg::Scalar row) {
        tg::store(x, {row, 1}, x[row](0) + tg::sum(tg::gather(x, {tg::full({2}, row, tg::i32), 0}), 0));
      },
      tg::Buffer::wrap(data, {70'001, 2}, {32'768, 1}), 70'000);
  EXPECT_EQ(data[offset + 1], 21);
  munmap(memory, bytes);
}

TEST_P(Views, ALoadIsASnapshot) {
  const auto shift = [](In from, InOut to) { tg::store(to, {0}, tg::load(from, {0}, {40})); };
  const tg::Buffer line = counting({41});
  run(shift, line.slice({0}, {40}), line.slice({1}, {40}));
  EXPECT_THAT(numbers_of(line.slice({1}, {40})), are(numbers_of(counting({40}))));

  const tg::Buffer square = counting({2, 2});
  run(
      [](InOut x) {
        const Tile before = load_all(x);
        tg::store(x, {0, 0}, tg::zeros({2, 2}, tg::f32));
        tg::store(x, {0, 0}, tg::transpose(before) + load_all(x));
      },
      square);
  EXPECT_THAT(numbers_of(square), are({1, 3, 2, 4}));
}

TEST_P(Views, PrefetchChangesNothing) {
  const auto hinted = [](In x) {
    tg::prefetch(x, {-100}, {1000});
    return load_all(x);
  };
  EXPECT_THAT(compute(hinted, counting({2})), are({1, 2}));
}

TEST_P(Views, GatherPadsWhatIsOutside) {
  EXPECT_THAT(compute([](In x, In rows) { return tg::gather(x, {load_all(rows), tg::iota({2}, 0)}, -1); },
                      counting({3, 2}), buffer_of(tg::i32, {2, -1, 0, 3}, {4, 1})),
              are({5, 6, -1, -1, 1, 2, -1, -1}));
}

TEST_P(Views, OfDuplicateScattersTheLastStays) {
  const tg::Buffer y({4}, tg::i64);
  run([](In at, InOut to) { tg::scatter(to, {load_all(at)}, tg::iota({2, 3}, 0) * 10 + tg::iota({2, 3}, 1) + 1); },
      buffer_of(tg::i64, {1, 3, 1, 3, 4, -1}, {2, 3}), y);
  EXPECT_THAT(numbers_of(y), are({0, 3, 0, 11}));
}

TEST_P(Views, AtomicAddsFromAllTasksArrive) {
  for (const tg::DType type : {tg::i32, tg::u8, tg::f16, tg::f32, tg::f64}) {
    const tg::Buffer bins({3}, type);
    run(
        [](InOut histogram) {
          for (auto [task] : tg::tasks({100})) tg::atomic_add(histogram, {(task + tg::iota({8}, 0)) % 4}, 1);
        },
        bins);
    EXPECT_THAT(numbers_of(bins), are({200, 200, 200})) << tg::name_of(type);
  }
}

TEST_P(Views, AtomicAddReturnsTheOldValues) {
  const tg::Buffer x = counting({3});
  EXPECT_THAT(compute([](InOut to) { return tg::atomic_add(to, {1}, tg::full({3}, 10, tg::f32)); }, x), are({2, 3, 0}));
  EXPECT_THAT(numbers_of(x), are({1, 12, 13}));
}

TEST_P(Views, EachTaskHasItsOwnScratch) {
  const tg::Buffer y({50}, tg::i64);
  run(
      [](tg::Out sums) {
        const tg::Scratch slots({2, 4}, tg::i64);
        for (auto [task] : tg::tasks({sums.extent(0)})) {
          tg::store(slots[task % 2], {-1}, tg::full({6}, task + 1, tg::i64));
          tg::store(sums, {task}, tg::sum(tg::load(slots, {task % 2, 3}, {5}), 0));
        }
      },
      y);
  EXPECT_THAT(numbers_of(y), are(numbers_of(counting({50}))));
}

TEST_P(Views, APackedBufferReadsAsTheOriginal) {
  const tg::Buffer weights = counting({2, 3, 70});
  const tg::Buffer packed = tg::pack(weights, queue.device());
  const auto part = [](In w) { return tg::load(w[1], {1, 5}, {3, 67}); };
  EXPECT_THAT(compute(part, packed), are(compute(part, weights)));
  EXPECT_EQ(packed.value_range(), std::pair(1.0, 420.0));
}

}  // namespace
