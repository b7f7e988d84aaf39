// Grids of tasks, their ids, and gangs that share memory and meet at barriers.

#include "support/devices.hpp"
#include "support/failures.hpp"

namespace tegula::testing {
namespace {

TEGULA_DEVICE_SUITE(Gangs);

// As many cores a cluster as the device allows, up to 4.
int cores_of(const Queue& queue) {
  const Target& device = queue.device().target();
  return device.clusters == 0 ? 4 : device.cores_per_cluster;
}

void store_ids(const View& ids) {
  const Tile row = task_id();
  const Operands values = {task_count(), cluster_id(), cluster_count(), core_id(), core_count()};
  for (std::size_t column = 0; column < values.size(); ++column) store(ids, {row, column + 1}, values[column]);
}

TEST_P(Gangs, ALoneTaskKnowsItsPlaceInAGridOfThreeAxes) {
  const Buffer ids({24, 6}, i64);
  run(
      [](const Scalar& depth, Out out) {
        for (auto [i, j, k] : tasks({depth, 3, 4})) {
          store(out, {task_id(), 0}, i * 100 + j * 10 + k);
          store_ids(out);
        }
      },
      2, ids);
  std::vector<std::int64_t> expected;
  for (int task = 0; task < 24; ++task)
    expected.insert(expected.end(), {task / 12 * 100 + task / 4 % 3 * 10 + task % 4, 24, 0, 1, 0, 1});
  EXPECT_EQ(ids.to_vector<std::int64_t>(), expected);
}

TEST_P(Gangs, TasksFillCoresThenClustersThenGangs) {
  const int cores = cores_of(queue), count = 6 * cores;
  const Buffer ids({count, 6}, i64);
  run(
      [&](Out out) {
        for (auto [i, j] : tasks({cores, 6}, Gang{.clusters = 2, .cores = cores})) {
          store(out, {task_id(), 0}, i * 6 + j);
          store_ids(out);
        }
      },
      ids);
  std::vector<std::int64_t> expected;
  for (int task = 0; task < count; ++task)
    expected.insert(expected.end(), {task, count, task / cores % 2, 2, task % cores, cores});
  EXPECT_EQ(ids.to_vector<std::int64_t>(), expected);
}

TEST_P(Gangs, WithNoCoresGivenAGangHasWholeClusters) {
  const int cores = queue.device().target().cores_per_cluster;
  const Buffer counts({cores}, i64);
  run(
      [](Out out) {
        for (auto [t] : tasks({out.extent(0)}, Gang{})) store(out, {t}, core_count());
      },
      counts);
  EXPECT_EQ(numbers_of(counts), Numbers(cores, cores));
}

// Each task passes its row on to the next core of its cluster, `turns` times.
TEST_P(Gangs, AClusterSharesItsScratchButNotItsCores) {
  if (queue.device().target().capacity(Space::cluster) == 0) GTEST_SKIP() << "no cluster memory";
  constexpr int width = 32;
  for (const int clusters : {1, 2, 4}) {
    const Kernel ring("ring", [&](In x, const Scalar& turns, Out y) {
      for (auto [t] : tasks({x.extent(0)}, Gang{.clusters = clusters, .cores = 4})) {
        const Scratch shared({4, width}, f32, Space::cluster), own({width}, f32);
        copy(own, x[t]);
        for ([[maybe_unused]] auto turn : range(turns)) {
          copy(shared[(core_id() + 1) % 4], own);
          barrier(Scope::cluster);
          copy(own, shared[core_id()]);
          barrier(Scope::cluster);
        }
        copy(y[t], own);
      }
    });
    for (const auto& [gangs, turns] : {std::pair(0, 1), {1, 0}, {1, 1}, {7, 3}}) {
      const int rows = gangs * clusters * 4;
      const Buffer y({rows, width}, f32);
      queue.submit(ring, counting({rows, width}), turns, y);
      Numbers expected;
      for (int at = 0; at < rows * width; ++at)
        expected.emplace_back((at / width / 4 * 4 + (at / width + 4 - turns) % 4) * width + at % width + 1);
      EXPECT_EQ(numbers_of(y), expected) << gangs << " gangs of " << clusters;
    }
  }
}

// Sums by doubling: every task ends with its gang's total.
TEST_P(Gangs, AGangBarrierOrdersGlobalMemoryAcrossClusters) {
  for (const int clusters : {1, 2, 4}) {
    const int cores = cores_of(queue), size = clusters * cores;
    const Buffer values = counting({3 * size, 4});
    run(
        [&](InOut x) {
          for (auto [t] : tasks({x.extent(0)}, Gang{.clusters = clusters, .cores = cores})) {
            for (int distance = 1; distance < size; distance *= 2) {
              const Scope scope = distance < cores ? Scope::cluster : Scope::gang;
              barrier(scope);
              const Tile other = load(x, {t ^ distance, 0}, {4});
              barrier(scope);
              store(x, {t, 0}, load(x, {t, 0}, {4}) + other);
            }
          }
        },
        values);
    Numbers expected(3 * size * 4);
    for (int at = 0; at < 3 * size * 4; ++at)
      for (int task = 0; task < size; ++task) expected[at] += (at - at % (4 * size)) + task * 4 + at % 4 + 1;
    EXPECT_EQ(numbers_of(values), expected) << clusters;
  }
}

TEST_P(Gangs, ClustersMayPassDifferentNumbersOfTheirOwnBarriers) {
  const int cores = cores_of(queue);
  const Buffer counts({2}, i64), seen({2 * cores}, i64);
  run(
      [&](InOut count, Out out) {
        for (auto [t] : tasks({2 * cores}, Gang{.clusters = 2, .cores = cores})) {
          for (auto trip : range(2 + 3 * cluster_id())) {
            when(core_id() == trip % cores, [&] { store(count, {cluster_id()}, count(cluster_id()) + 1); });
            barrier(Scope::cluster);
          }
          barrier(Scope::gang);
          store(out, {t}, count(0) * 10 + count(1));
        }
      },
      counts, seen);
  EXPECT_EQ(numbers_of(seen), Numbers(2 * cores, 25));
}

TEST_P(Gangs, AProductUsesWhatWasSharedAtTheTime) {
  if (queue.device().target().capacity(Space::cluster) == 0) GTEST_SKIP() << "no cluster memory";
  const Buffer y({2, 32}, f32);
  run(
      [](In w, Out out) {
        for (auto [t] : tasks({2}, Gang{.cores = 2})) {
          const Scratch shared({2, 32}, f32, Space::cluster);
          Tile acc = zeros({1, 32}, f32);
          for (auto k : range(0, w.extent(0), 2)) {
            store(shared, {t, 0}, load(w, {k + t, 0}, {32}));
            barrier(Scope::cluster);
            acc = mma(full({1, 2}, 1, f32), load(shared, {0, 0}, {2, 32}), acc);
            barrier(Scope::cluster);
          }
          store(out, {t, 0}, acc);
        }
      },
      counting({6, 32}), y);
  Numbers expected;
  for (int at = 0; at < 64; ++at) expected.push_back(15 * 32 + 6 * (at % 32 + 1));
  EXPECT_EQ(numbers_of(y), expected);
}

TEST_P(Gangs, TheTasksMustFillWholeGangs) {
  const Kernel kernel("pairs", [](Out y) {
    for (auto [t] : tasks({y.extent(0)}, Gang{.clusters = 2, .cores = 1})) store(y, {t}, 1);
  });
  const std::string place = "gangs.cpp:" + std::to_string(__LINE__ - 2);
  const auto submit = [&] { queue.submit(kernel, Buffer({5}, f32)); };
  EXPECT_THAT(submit, fails_with(ErrorKind::argument, "whole gangs of 2 x 1 cores, got 5 tasks"));
  EXPECT_THAT(submit, fails_with(ErrorKind::argument, place));
}

TEST_P(Gangs, ABarrierThatOnlySomeReachIsAFaultAndTheQueueGoesOn) {
  const Kernel kernel("stranded", [](const Scalar& arriving, Out y) {
    for (auto [t] : tasks({4}, Gang{.clusters = 2, .cores = 1})) {
      when(cluster_id() < cast(arriving, i64), [] { barrier(Scope::gang); });
      store(y, {t}, t);
    }
  });
  const std::string place = "gangs.cpp:" + std::to_string(__LINE__ - 4);
  const Buffer y({4}, i64);
  EXPECT_THAT([&] { queue.submit(kernel, 1, y).wait(); }, fails_with(ErrorKind::fault, place));
  queue.submit(kernel, 2, y);
  EXPECT_THAT(numbers_of(y), are({0, 1, 2, 3}));
}

TEST_P(Gangs, TwoBarriersDoNotMeet) {
  const auto apart = [] {
    for (auto [t] : tasks({2}, Gang{.clusters = 2, .cores = 1}))
      when(t == 0, [] { barrier(Scope::gang); }).otherwise([] { barrier(Scope::gang); });
  };
  EXPECT_THAT([&] { run(apart); }, fails_with(ErrorKind::fault, "barrier"));
}

TEST_P(Gangs, AFailedCheckEndsTheTasksThatWait) {
  const auto failing = [] {
    for (auto [t] : tasks({4}, Gang{.clusters = 4, .cores = 1})) {
      check(t != 2, "not two");
      barrier(Scope::gang);
    }
  };
  EXPECT_THAT([&] { run(failing); }, fails_with(ErrorKind::fault, "failed a check in task 2: not two"));
}

}  // namespace
}  // namespace tegula::testing
