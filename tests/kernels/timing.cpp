// Modelled times and counters, through the public API, against figures worked out by hand from files/version_1.toml.

#include <cmath>

#include "support/devices.hpp"

namespace tegula::testing {
namespace {

constexpr int launch = 1000;
constexpr int task = 10;
constexpr int floats = 4096;

std::int64_t cycles_of(const std::vector<Event>& events) { return std::llround(elapsed_ms(events) * 1e6); }

// Allows for the few cycles of a kernel's index arithmetic.
auto about(std::int64_t cycles) { return ::testing::AllOf(::testing::Ge(cycles), ::testing::Le(cycles + 12)); }

// Keeps the scratch alive, for 2 + 4 cycles.
void use(const View& scratch) { check(scratch(0) >= 0, "not negative"); }

// Takes all of a channel's bandwidth.
void fetch(const View& x) {
  const Scratch values({floats}, f32);
  copy(values, x);
  use(values);
}
constexpr int fetch_cycles = 50 + 1024 + 6;

// Touches no DRAM.
void compute(const Tile& seed) {
  const Scratch values({floats}, f32);
  store(values, {0}, exp(cast(iota({floats / 2}, 0) * seed, f32)));
  use(values);
}

const Kernel lone_tasks("lone_tasks", [](Scalar count) {
  for (auto [t] : tasks({count})) compute(t);
});

class Timing : public ::testing::Test {
 protected:
  std::int64_t cycles(const Kernel& kernel, const auto&... arguments) {
    return cycles_of({queue.submit(kernel, arguments...)});
  }

  Device device{"sim:" VERSION_1_DEVICE};
  Queue queue{device};
  Buffer x = counting({floats});
};

TEST_F(Timing, AnEventGivesTheTimeAndTheCounts) {
  const Event event = queue.submit(Kernel("fetch", [](In from) { fetch(from); }), x);
  EXPECT_THAT(cycles_of({event}), about(launch + task + fetch_cycles));
  EXPECT_NEAR(event.count(Counter::cycles), event.elapsed_ms() * 1e6, 0.5);
  EXPECT_EQ(event.count(Counter::bytes_read, Space::global), 4 * floats);
  EXPECT_EQ(event.count(Counter::bytes_written, Space::core), 4 * floats);
  EXPECT_EQ(event.count(Counter::bytes_read, Space::core), 4);
  EXPECT_EQ(event.count(Counter::bytes_written, Space::global), 0);
}

TEST_F(Timing, RowsCostOnlyWhereTheyLieApart) {
  const Kernel rows("rows", [](In from) {
    const Scratch values({64, 64}, f32);
    copy(values, from.slice({0, 0}, {64, 64}));
    use(values[0]);
  });
  EXPECT_THAT(cycles(rows, counting({64, 64})), about(launch + task + fetch_cycles));
  EXPECT_THAT(cycles(rows, counting({64, 100})), about(launch + task + fetch_cycles + 63 * 7));
  EXPECT_EQ(queue.submit(rows, counting({3, 40})).count(Counter::bytes_read), 3 * 40 * 4);
}

TEST_F(Timing, CoresShareDram) {
  const Kernel both("both", [](In from) {
    for ([[maybe_unused]] auto [t] : tasks({2}, Gang{})) fetch(from);
  });
  EXPECT_THAT(cycles(both, x), about(launch + task + fetch_cycles + 1024));
}

TEST_F(Timing, AFarChannelIsSlower) {
  const Kernel at("at", [](In from, Scalar first) { fetch(from.slice({first}, {floats})); });
  const Buffer three_mib({3 << 18}, f32);
  EXPECT_THAT(cycles(at, three_mib, 1 << 18), about(launch + task + 50 + 60 + 4096 + 6));
  EXPECT_THAT(cycles(at, three_mib, 2 << 18), about(launch + task + fetch_cycles));
}

TEST_F(Timing, ACopyOverlapsComputeUntilItIsWaitedFor) {
  const auto kernel = [](bool overlaps) {
    return Kernel("kernel", [overlaps](In from) {
      const Scratch first({floats}, f32), second({floats}, f32);
      copy(first, from);
      const Token token = copy_async(second, from);
      if (!overlaps) wait(token);
      store(first, {0}, exp(load(first, {0}, {floats})));
      wait(token);
      use(first);
      use(second);
    });
  };
  constexpr int copying = 50 + 1024, computing = 6 + 256 * 6;
  EXPECT_THAT(cycles(kernel(false), x), about(launch + task + 2 * copying + computing + 12));
  EXPECT_THAT(cycles(kernel(true), x), about(launch + task + copying + computing + 12));
}

TEST_F(Timing, ALargeGridRunsInRounds) {
  const std::int64_t round = cycles(lone_tasks, 1) - launch;
  EXPECT_NEAR(cycles(lone_tasks, 4), launch + round, 3);
  EXPECT_NEAR(cycles(lone_tasks, 5), launch + 2 * round, 6);
  EXPECT_NEAR(cycles(lone_tasks, 12), launch + 3 * round, 9);
}

TEST_F(Timing, QueuesShareTheCoresAndAGangWaitsForWholeClusters) {
  const Kernel gang("gang", [] {
    for (auto [t] : tasks({1}, Gang{.cores = 1})) compute(t);
  });
  const std::int64_t round = cycles(lone_tasks, 1) - launch;
  Queue other(device);
  const auto together = [&](int first, const Kernel& second, const auto&... arguments) {
    const Event event = queue.submit(lone_tasks, first);
    return cycles_of({event, other.submit(second, arguments...)});
  };
  EXPECT_NEAR(together(3, lone_tasks, 1), launch + round, 6);
  EXPECT_NEAR(together(3, lone_tasks, 2), launch + 2 * round, 6);
  EXPECT_NEAR(together(2, gang), launch + round, 6);
  EXPECT_NEAR(together(3, gang), launch + 2 * round, 6);
}

TEST_F(Timing, TheHostsCopyOverlapsOnlyAKernelThatDoesNotNeedIt) {
  const Buffer on_chip({floats}, f32, device, Chip::required);
  const Kernel reader("reader", [](In from) { fetch(from); });
  constexpr int copying = 500 + 2048;
  Queue other(device);
  const Event first = other.copy(on_chip, x);
  EXPECT_EQ(cycles_of({first, queue.submit(reader, Buffer({floats}, f32, device, Chip::required))}), copying);
  const Event second = other.copy(on_chip, x);
  EXPECT_THAT(cycles_of({second, queue.submit(reader, on_chip)}), about(copying + launch + task + 20 + 512 + 6));
}

TEST_F(Timing, CountersMeasureARegion) {
  const Kernel product("product", [](In a, In b, Out c, Out counts) {
    const auto read = [] {
      return std::vector{counter(Counter::multiply_adds),
                         counter(Counter::vector_bytes),
                         counter(Counter::bytes_read, Space::weight),
                         counter(Counter::bytes_read, Space::core),
                         counter(Counter::bytes_written, Space::core),
                         counter(Counter::cycles)};
    };
    const Scratch left({8, 64}, i8), right({64, 32}, i8, Space::weight), result({8, 32}, i32);
    copy(left, a);
    copy(right, b);
    const std::vector<Tile> before = read();
    store(result, {0, 0}, mma(load(left, {0, 0}, {8, 64}), load(right, {0, 0}, {64, 32}), zeros({8, 32}, i32)));
    const std::vector<Tile> after = read();
    copy(c, result);
    for (std::size_t at = 0; at < before.size(); ++at) store(counts, {at}, after[at] - before[at]);
  });
  const Buffer counts({6}, i64);
  queue.submit(product, Buffer({8, 64}, i8), Buffer({64, 32}, i8), Buffer({8, 32}, i32), counts);
  EXPECT_THAT(counts.to_vector<std::int64_t>(),
              ::testing::ElementsAre(8 * 64 * 32, 0, 2048, 512, 1024, about(12 + 32)));
}

TEST_F(Timing, ScalarCodeMissesOnceALineUnlessItGoesDownTheColumns) {
  const Kernel total("total", [](In matrix, Scalar down, Out misses) {
    Tile sum = 0.0f;
    const Tile before = counter(Counter::cache_misses);
    for (auto i : range(32))
      for (auto j : range(32)) sum += matrix(select(down, j, i), select(down, i, j));
    store(misses, {}, counter(Counter::cache_misses) - before);
    check(sum == 1024 * 1025 / 2, "the sum");
  });
  const Buffer misses({}, i64);
  for (const auto& [down, expected] : {std::pair(false, 64), std::pair(true, 1024)}) {
    EXPECT_EQ(queue.submit(total, counting({32, 32}), down, misses).count(Counter::cache_misses), expected + 1);
    EXPECT_THAT(numbers_of(misses), are({static_cast<double>(expected)}));
  }
}

TEST_F(Timing, TheChecksChangeNoTime) {
  const Kernel twice("twice", [](In from, Out to) {
    for (auto [i] : tiles(to, {100})) store(to, {i}, 2 * load(from, {i}, {100}));
  });
  const Buffer y({floats}, f32);
  const std::int64_t checked = cycles(twice, x, y);
  Queue unchecked(Device(device.name(), {.checks = false}));
  EXPECT_EQ(cycles_of({unchecked.submit(twice, x, y)}), checked);
}

}  // namespace
}  // namespace tegula::testing
