// Kernels whose memory the compiler manages, on every simulated device, whose checks judge what it made of them.

#include <cmath>

#include "support/devices.hpp"
#include "support/failures.hpp"

namespace {

using namespace tg::testing;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;

class Automatic : public DeviceTest {
 protected:
  template <class Body, class... Arguments>
  tg::Event submit(const Body& body, const Arguments&... arguments) {
    return queue.submit(tg::Kernel("test", body), arguments...);
  }
  const tg::Target& target() const { return queue.device().target(); }
  // So many f32 fill that part of a core's memory.
  std::int64_t floats_in(double part) const { return std::lround(part * target().capacity(tg::Space::core) / 4); }
};

TEGULA_RUN_ON(Automatic, simulated_choices);

// Whole numbers from -3 to 3.
Numbers small_numbers(std::int64_t count) {
  Numbers numbers(count);
  for (std::int64_t at = 0; at < count; ++at) numbers[at] = static_cast<double>(at * at % 1013 % 7 - 3);
  return numbers;
}

Numbers product_of(const Numbers& x, const Numbers& w, int rows, int depth, int columns) {
  Numbers product(static_cast<std::size_t>(rows) * columns);
  for (int at = 0; at < rows * columns; ++at)
    for (int k = 0; k < depth; ++k) product[at] += x[at / columns * depth + k] * w[k * columns + at % columns];
  return product;
}

Numbers times(double factor, Numbers numbers) {
  for (double& number : numbers) number *= factor;
  return numbers;
}

TEST_P(Automatic, LinearWithMoreTasksThanCores) {
  const int rows = 197, depth = 45, columns = 390;
  const Numbers x = small_numbers(std::int64_t{rows} * depth), w = small_numbers(std::int64_t{depth} * columns);
  const Numbers bias = small_numbers(columns);
  Numbers expected = product_of(x, w, rows, depth, columns);
  for (std::size_t at = 0; at < expected.size(); ++at) {
    const double sum = expected[at] + bias[at % columns];
    expected[at] = sum * std::erfc(-sum / std::sqrt(2)) / 2;
  }
  const tg::Buffer result({rows, columns}, tg::f32);
  run(
      [](tg::In a, tg::In b, tg::In c, tg::Out y) {
        for (auto [i, j] : tg::tiles(y, {64, 64})) {
          tg::Tile acc = tg::zeros({64, 64}, tg::f32);
          for (auto k : tg::range(0, a.extent(1), 32))
            acc = tg::mma(tg::load(a, {i, k}, {64, 32}), tg::load(b, {k, j}, {32, 64}), acc);
          tg::store(y, {i, j}, tg::gelu(acc + tg::load(c, {j}, {64})));
        }
      },
      buffer_of(tg::f32, x, {rows, depth}), buffer_of(tg::f32, w, {depth, columns}), buffer_of(tg::f32, bias), result);
  EXPECT_THAT(numbers_of(result), ::testing::Pointwise(::testing::DoubleNear(1e-4), expected));
}

TEST_P(Automatic, TwiceMixesBothKindsOfMemory) {
  const tg::Kernel twice("twice", [](tg::In x, tg::Out y) {
    constexpr int n = 1024;
    tg::Scratch slots({2, n}, tg::f32, tg::Space::core);
    tg::Token next = tg::copy_async(slots[0], x.slice({0}, {n}));
    for (auto i : tg::range(0, x.extent(0), n)) {
      tg::Tile p = i / n % 2;
      tg::wait(next);
      next = tg::copy_async(slots[1 - p], x.slice({i + n}, {n}));
      tg::store(y, {i}, 2 * tg::load(slots[p], {0}, {n}));
    }
    tg::wait(next);
  });
  for (const std::int64_t length : {0, 1000, 7 * 1024, 8 * 1024 - 3}) {
    const tg::Buffer x = counting({length}), y({length}, tg::f32);
    queue.submit(twice, x, y).wait();
    EXPECT_EQ(numbers_of(y), times(2, numbers_of(x))) << length;
  }
}

TEST_P(Automatic, ReadsNothingForTripsThatDoNotRun) {
  const tg::Kernel sum("sum", [](tg::In x, tg::Scalar n, tg::Out y) {
    tg::Tile total = tg::zeros({2}, tg::f32);
    for (auto i : tg::range(n).stages(4)) total += tg::load(x.permute({1, 0}), {i, 0}, {2});
    tg::store(y, {0}, total);
  });
  const tg::Buffer x = counting({2, 9}), y({2}, tg::f32);
  for (const int n : {0, 1, 2, 3, 4, 7}) {
    const tg::Event done = queue.submit(sum, x, n, y);
    EXPECT_EQ(numbers_of(y)[0], n * (n + 1) / 2);
    EXPECT_EQ(done.count(tg::Counter::bytes_read), n * 8);
    EXPECT_THAT(done.memory_table(), ContainsRegex(R"(load f32\[2\] +[0-9]+ +4 )"));
  }
}

TEST_P(Automatic, ATripLoadsWhatWasStored) {
  for (const int distance : {0, 1, 2}) {
    const tg::Buffer p = buffer_of(tg::f32, Numbers(16, -1), {8, 2}), y({8, 2}, tg::f32);
    run(
        [&](tg::In x, tg::InOut place, tg::Out seen) {
          for (auto i : tg::range(8).stages(3)) {
            tg::store(place, {i, 0}, tg::load(x, {i, 0}, {2}));
            tg::store(seen, {i, 0}, tg::load(place, {i - distance, 0}, {2}));
          }
        },
        counting({8, 2}), p, y);
    Numbers expected(16);
    std::iota(expected.begin() + 2L * distance, expected.end(), 1);
    EXPECT_EQ(numbers_of(y), expected) << distance;
  }
}

TEST_P(Automatic, WhatALoopOfNoTripsLeavesIsComplete) {
  const tg::Kernel fill_then_read("fill_then_read", [](tg::InOut x, tg::Scalar n, tg::Out y) {
    const tg::Tile first = tg::load(x, {0, 0}, {2});
    for (auto i : tg::range(n)) tg::store(x, {i, 0}, first + tg::load(x, {i, 0}, {2}));
    tg::store(y, {0, 0}, first + tg::load(x, {0, 0}, {2, 2}));
  });
  const tg::Buffer y({2, 2}, tg::f32);
  queue.submit(fill_then_read, counting({2, 2}), 0, y);
  EXPECT_EQ(numbers_of(y), (Numbers{2, 4, 4, 6}));
  queue.submit(fill_then_read, counting({2, 2}), 2, y);
  EXPECT_EQ(numbers_of(y), (Numbers{3, 6, 5, 8}));
}

TEST_P(Automatic, OverlappingArgumentsKeepProgramOrder) {
  const tg::Buffer all = buffer_of(tg::f32, {1, 2, 0, 0, 0, 0, 0, 0});
  run(
      [](tg::In x, tg::InOut y) {
        for (auto i : tg::range(0, 6, 2)) tg::store(y, {i}, 2 * tg::load(x, {i}, {2}));
      },
      all.slice({0}, {6}), all.slice({2}, {6}));
  EXPECT_EQ(numbers_of(all), (Numbers{1, 2, 2, 4, 4, 8, 8, 16}));
}

TEST_P(Automatic, AnUpdateInPlaceOverlapsItsTrips) {
  const auto time_with = [&](int stages) {
    const tg::Buffer x = counting({40, 512});
    const tg::Event done = submit(
        [&](tg::InOut rows) {
          for (auto i : tg::range(40).stages(stages)) {
            tg::Tile row = tg::load(rows[i], {0}, {512});
            for (int left = 8; left > 0; --left) row += row;
            tg::store(rows[i], {0}, row);
          }
        },
        x);
    EXPECT_EQ(numbers_of(x), times(256, numbers_of(counting({40, 512}))));
    return done.elapsed_ms();
  };
  EXPECT_LT(time_with(2), 0.9 * time_with(1));
}

TEST_P(Automatic, AGangSharesWhatItsCoresStored) {
  const int cores = target().cores_per_cluster, tasks = 2 * cores;
  const tg::Buffer y({tasks, 3, 5}, tg::f32), through({tasks, 5}, tg::f32);
  run(
      [&](tg::In x, tg::Out global, tg::Out result) {
        for (auto [t] : tg::tasks({tasks}, tg::Gang{.clusters = 2})) {
          const tg::View own = global.slice({tg::cluster_id() * cores, 0}, {cores, 5});
          tg::store(global, {t, 0}, tg::zeros({5}, tg::f32));
          const bool on_chip = target().capacity(tg::Space::cluster) > 0;
          const tg::View shared = on_chip ? tg::Scratch({cores, 5}, tg::f32, tg::Space::cluster) : own;
          for (auto i : tg::range(3)) {
            tg::store(shared, {tg::core_id(), 0}, tg::load(x, {t, i, 0}, {5}));
            tg::barrier(tg::Scope::cluster);
            tg::store(result, {t, i, 0}, tg::load(shared, {(tg::core_id() + 1) % cores, 0}, {5}));
            tg::barrier(tg::Scope::cluster);
          }
        }
      },
      counting({tasks, 3, 5}), through, y);
  Numbers expected;
  for (int t = 0; t < tasks; ++t)
    for (int at = 1; at <= 15; ++at) expected.push_back(15 * (t - t % cores + (t + 1) % cores) + at);
  EXPECT_EQ(numbers_of(y), expected);
}

TEST_P(Automatic, TheMatrixUnitGetsItsOperandInWeightMemory) {
  const Numbers x = small_numbers(20L * 70), w = small_numbers(70L * 33);
  for (const bool is_computed : {false, true}) {
    const tg::Buffer y({20, 33}, tg::i32);
    const tg::Event done = submit(
        [&](tg::In a, tg::In b, tg::Out c) {
          tg::Tile acc = tg::zeros({20, 33}, tg::i32);
          for (auto k : tg::range(0, 70, 32)) {
            const tg::Tile second = tg::load(b, {k, 0}, {32, 33});
            acc = tg::mma(tg::load(a, {0, k}, {20, 32}), is_computed ? -second : second, acc);
          }
          tg::store(c, {0, 0}, acc);
        },
        buffer_of(tg::i8, x, {20, 70}), buffer_of(tg::i8, w, {70, 33}), y);
    EXPECT_EQ(numbers_of(y), times(is_computed ? -1 : 1, product_of(x, w, 20, 70, 33)));
    EXPECT_EQ(done.count(tg::Counter::bytes_read, tg::Space::weight),
              target().has_matrix_unit(tg::i8) ? 3 * 32 * 33 : 0);
  }
}

TEST_P(Automatic, TilesThatAreNotNeededTogetherShareMemory) {
  const std::int64_t n = floats_in(0.45);
  const tg::Buffer x = counting({5, n}), y({5, n}, tg::f32);
  run(
      [&](tg::In from, tg::Out to) {
        for (int row = 0; row < 5; ++row) tg::store(to, {row, 0}, -tg::load(from, {row, 0}, {n}));
      },
      x, y);
  EXPECT_EQ(numbers_of(y), times(-1, numbers_of(x)));
}

TEST_P(Automatic, OnlyADepthThatWasNotAskedForGivesWayToFit) {
  const std::int64_t n = floats_in(0.375);
  const tg::Buffer x = counting({3, n}), y({3, n}, tg::f32);
  const auto negate = [&](bool asks) {
    return submit(
        [&](tg::In from, tg::Out to) {
          for (auto i : asks ? tg::range(3).stages(2) : tg::range(3))
            tg::store(to, {i, 0}, -tg::load(from, {i, 0}, {n}));
        },
        x, y);
  };
  EXPECT_THAT(negate(false).memory_table(), ContainsRegex(std::to_string(4 * n) + " +1 "));
  EXPECT_EQ(numbers_of(y), times(-1, numbers_of(x)));
  EXPECT_THAT([&] { negate(true).wait(); },
              ::testing::ThrowsMessage<tg::Error>(ContainsRegex("does not fit.*" + std::to_string(4 * n) + " +2 ")));
}

TEST_P(Automatic, TheErrorIsTheTableWithTheTemporaries) {
  const std::int64_t n = floats_in(0.5);
  const int line = __LINE__ + 3;
  const auto too_large = [&](tg::In x, tg::Out y) {
    const tg::Tile values = tg::load(x, {0}, {n}).named("values");
    const tg::Tile powers = tg::exp(values);
    tg::store(y, {0}, tg::sum(powers * tg::sqrt(values) + values, 0));
  };
  const auto attempt = [&] { run(too_large, counting({4}), tg::Buffer({1}, tg::f32)); };
  const std::string bytes = std::to_string(4 * n), capacity = std::to_string(8 * n);
  EXPECT_THAT(attempt, fails_with(tg::ErrorKind::device, std::to_string(12 * n) + " of " + capacity + " bytes"));
  EXPECT_THAT(attempt, fails_with(tg::ErrorKind::device, "load of values"));
  EXPECT_THAT(attempt, ::testing::ThrowsMessage<tg::Error>(
                           ContainsRegex("exp [^\n]* " + bytes + " +1 [^\n]*automatic.cpp:" + std::to_string(line))));
}

TEST_P(Automatic, HandAddressesAreKeptOrIgnoredOnRequest) {
  const tg::Buffer x = counting({4096}), y({4096}, tg::f32);
  const auto with_second_at = [&](std::int64_t address) {
    return submit(
        [&](tg::In from, tg::Out to) {
          const tg::Scratch a({4096}, tg::f32, tg::Space::core, tg::Address{0});
          const tg::Scratch b({4096}, tg::f32, tg::Space::core, tg::Address{address});
          tg::copy(a, from);
          tg::store(b, {0}, 2 * tg::load(a, {0}, {4096}));
          tg::store(to, {0}, tg::load(a, {0}, {4096}) + tg::load(b, {0}, {4096}));
        },
        x, y);
  };
  EXPECT_THAT(with_second_at(40960).memory_table(), HasSubstr(" 40960  "));
  EXPECT_EQ(numbers_of(y), times(3, numbers_of(x)));
  EXPECT_THAT([&] { with_second_at(16386).wait(); }, fails_with(tg::ErrorKind::device, "a multiple of"));
  EXPECT_THAT([&] { with_second_at(1 << 20).wait(); }, fails_with(tg::ErrorKind::device, "does not fit"));

  queue = tg::Queue(tg::Device(GetParam().name, {.ignore_addresses = true}));
  for (const std::int64_t address : {8192, 16386, 1 << 20}) {
    queue.fill(y, 0.0f);
    with_second_at(address).wait();
    EXPECT_EQ(numbers_of(y), times(3, numbers_of(x)));
  }
}

// The first task and the one that follows it on its core are the only two that collide.
TEST_P(Automatic, TasksThatShareACoreStillRace) {
  const int cores = target().clusters * target().cores_per_cluster;
  const auto collide = [&](tg::InOut y) {
    for (auto [t] : tg::tasks({cores + 1})) tg::store(y, {t % cores, 0}, tg::full({8}, 1, tg::f32));
  };
  EXPECT_THAT([&] { run(collide, counting({cores, 8})); },
              ::testing::ThrowsMessage<tg::Error>(HasSubstr("task " + std::to_string(cores))));
}

}  // namespace
