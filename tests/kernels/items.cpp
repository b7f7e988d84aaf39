// Work-items, their groups and their sub-groups.

#include <algorithm>

#include "support/devices.hpp"
#include "support/failures.hpp"

namespace {

using namespace tg::testing;
using tg::In;
using tg::InOut;
using tg::Out;
using tg::Scope;
using tg::Tile;

class Items : public DeviceTest {
 protected:
  int subgroup() const { return std::min(queue.device().target().lanes, 64); }
};
TEGULA_RUN_ON(Items, device_choices);

Numbers tabulate(int count, const std::function<double(int)>& value) {
  Numbers numbers;
  for (int at = 0; at < count; ++at) numbers.push_back(value(at));
  return numbers;
}

TEST_P(Items, ARangeOfAnyLengthTouchesNothingPastIt) {
  const tg::Kernel saxpy("saxpy", [](In x, InOut y) {
    for (auto [i] : tg::items({x.extent(0)})) tg::store(y, {i}, 2 * x(i) + y(i) + 1);
  });
  for (const int length : {0, 1, 255, 256, 600}) {
    const tg::Buffer y({601}, tg::f32);
    queue.submit(saxpy, counting({length}), y);
    EXPECT_THAT(numbers_of(y), are(tabulate(601, [&](int i) { return i < length ? 2 * i + 3 : 0; })));
  }
}

TEST_P(Items, IdsAndRanges) {
  const tg::Buffer y({4, 6, 10, 12}, tg::i64);
  run(
      [](Out ids) {
        for (auto [z, row, x] : tg::items({4, 6, 10}, {2, 3, 5})) {
          const std::vector<Tile> all = {tg::global_id(1),  tg::global_range(2), tg::local_id(0),
                                         tg::local_id(1),   tg::local_id(2),     tg::local_range(1),
                                         tg::group_id(0),   tg::group_id(2),     tg::group_range(1),
                                         tg::subgroup_id(), tg::lane_id(),       int64_t{tg::subgroup_count()}};
          for (int at = 0; at < 12; ++at) tg::store(ids, {z, row, x, at}, all[at]);
        }
      },
      y);
  Numbers expected;
  for (int item = 0; item < 240; ++item) {
    const int z = item / 60, row = item / 10 % 6, x = item % 10, local = z % 2 * 15 + row % 3 * 5 + x % 5;
    for (const int id : {row, 10, z % 2, row % 3, x % 5, 3, z / 2, x / 5, 2, local / subgroup(), local % subgroup(),
                         (29 + subgroup()) / subgroup()})
      expected.push_back(id);
  }
  EXPECT_THAT(numbers_of(y), are(expected));
}

TEST_P(Items, BranchesAndLoopsDiverge) {
  const tg::Buffer y({300}, tg::i64);
  run(
      [](Out steps) {
        for (auto [i] : tg::items({steps.extent(0)})) {
          Tile n = i + 1, count = int64_t{0};
          tg::loop_while([&] { return n != 1; },
                         [&] {
                           tg::when(n % 2 == 0, [&] { n /= 2; }).otherwise([&] { n = 3 * n + 1; });
                           count += 1;
                         });
          for (auto k : tg::range(i % 7, 9, 2)) {
            tg::break_if(k == i % 5 + 4);
            count += 1000 * k;
          }
          tg::store(steps, {i}, count);
        }
      },
      y);
  EXPECT_THAT(numbers_of(y), are(tabulate(300, [](int i) {
                int count = 0;
                for (int n = i + 1; n != 1; ++count) n = n % 2 == 0 ? n / 2 : 3 * n + 1;
                for (int k = i % 7; k < 9 && k != i % 5 + 4; k += 2) count += 1000 * k;
                return count;
              })));
}

TEST_P(Items, ATiledProductMeetsAtBarriers) {
  constexpr int side = 16, n = 32;
  const tg::Buffer a = counting({n, n}, tg::i32), c({n, n}, tg::i32);
  run(
      [](In x, Out y) {
        for (auto [i, j] : tg::items({n, n}, {side, side})) {
          const tg::Scratch left({side, side}, tg::i32, tg::Space::cluster),
              right({side, side}, tg::i32, tg::Space::cluster);
          const Tile row = tg::local_id(0), column = tg::local_id(1);
          Tile sum = tg::zeros({}, tg::i32);
          for (auto first : tg::range(0, n, side)) {
            tg::store(left, {row, column}, x(i, first + column));
            tg::store(right, {row, column}, x(first + row, j));
            tg::barrier(Scope::group);
            for (auto k : tg::range(side)) sum += left(row, k) * right(k, column);
            tg::barrier(Scope::group);
          }
          tg::store(y, {i, j}, sum);
        }
      },
      a, c);
  EXPECT_THAT(numbers_of(c), are(tabulate(n * n, [](int at) {
                int sum = 0;
                for (int k = 0; k < n; ++k) sum += (at / n * n + k + 1) * (k * n + at % n + 1);
                return sum;
              })));
}

TEST_P(Items, ATreeReductionInGroupMemory) {
  const tg::Buffer sums({2}, tg::f32);
  run(
      [](In x, Out y) {
        for (auto [i] : tg::items({x.extent(0)}, {256})) {
          const tg::Scratch parts({256}, tg::f32, tg::Space::cluster);
          const Tile own = tg::local_id(0);
          tg::store(parts, {own}, x(i));
          for (int half = 128; half > 0; half /= 2) {
            tg::barrier(Scope::group);
            tg::when(own < half, [&] { tg::store(parts, {own}, parts(own) + parts(own + half)); });
          }
          tg::when(own == 0, [&] { tg::store(y, {tg::group_id(0)}, parts(0)); });
        }
      },
      counting({512}), sums);
  EXPECT_THAT(numbers_of(sums), are({128 * 257, 128 * 769}));
}

TEST_P(Items, SubgroupsCombineAndBroadcastEvenWhenShort) {
  constexpr int n = 141;
  const tg::Buffer y({n, 4}, tg::f32);
  run(
      [](In x, Out all) {
        for (auto [i] : tg::items({x.extent(0)})) {
          int at = 0;
          for (const Tile& value : {tg::subgroup_sum(x(i)), tg::subgroup_max(-x(i)), tg::subgroup_min(x(i)),
                                    tg::subgroup_broadcast(-x(i), 1)})
            tg::store(all, {i, at++}, value);
        }
      },
      counting({n}), y);
  Numbers expected;
  for (int i = 0; i < n; ++i) {
    const int first = i - i % subgroup() + 1, last = std::min(first + subgroup() - 1, n);
    for (const int value : {(first + last) * (last - first + 1) / 2, -first, first, first < last ? -first - 1 : 0})
      expected.push_back(value);
  }
  EXPECT_THAT(numbers_of(y), are(expected));
}

TEST_P(Items, ASubgroupCopiesIntoItsOwnScratch) {
  for (const bool meets_the_group : {false, true}) {
    const tg::Buffer y({512}, tg::f32);
    run(
        [&](In x, Out reversed) {
          const int size = tg::subgroup_size();
          for (auto [i] : tg::items({512}, {512})) {
            const tg::Scratch part({size}, tg::f32);
            const tg::Token done = tg::copy_async(part, x.slice({i - tg::lane_id()}, {size}));
            if (meets_the_group) tg::barrier(Scope::group);
            tg::wait(done);
            tg::store(reversed, {i}, part(size - 1 - tg::lane_id()));
          }
        },
        counting({512}), y);
    EXPECT_THAT(numbers_of(y), are(tabulate(512, [&](int i) { return i + subgroup() - 2 * (i % subgroup()); })));
  }
}

TEST_P(Items, AtomicsCountEachItemThatReachesThem) {
  const tg::Buffer totals({5}, tg::i64), tickets({300}, tg::i64);
  run(
      [](InOut all, Out own) {
        for (auto [i] : tg::items({300})) {
          tg::store(own, {i}, tg::atomic_add(all, {0}, 1));
          tg::when(i % 3 == 0, [&] { tg::atomic_add(all, {1 + i % 2}, 2); });
          tg::atomic_max(all, {3}, i);
          tg::atomic_min(all, {4}, -i);
        }
      },
      totals, tickets);
  EXPECT_THAT(numbers_of(totals), are({300, 100, 100, 299, -299}));
  EXPECT_THAT(numbers_of(tickets), ::testing::UnorderedElementsAreArray(tabulate(300, [](int i) { return i; })));
}

TEST_P(Items, EachHasItsOwnPrivateArrayAndTiles) {
  const tg::Buffer y({70}, tg::f32);
  run(
      [](In x, Out picked) {
        for (auto [i] : tg::items({70})) {
          const tg::Private kept({3}, tg::f32);
          for (auto k : tg::range(3)) tg::store(kept, {k}, x[i](k));
          tg::store(picked, {i}, kept(i % 3) + 1000 * tg::sum(tg::load(x, {i, 0}, {3}), 0));
        }
      },
      counting({70, 3}), y);
  EXPECT_THAT(numbers_of(y), are(tabulate(70, [](int i) { return 3 * i + i % 3 + 1 + 1000 * (9 * i + 6); })));
}

TEST_P(Items, NestInATask) {
  const tg::Buffer y({3}, tg::f32);
  run(
      [](In x, Out sums) {
        for (auto [row] : tg::tasks({3})) {
          const tg::Scratch doubled({300}, tg::f32);
          const Tile own = row;
          for (auto [i] : tg::items({300})) tg::store(doubled, {i}, 2 * x(own, i));
          tg::store(sums, {row}, tg::sum(tg::load(doubled, {0}, {300}), 0));
        }
      },
      counting({3, 300}), y);
  EXPECT_THAT(numbers_of(y), are({300 * 301, 300 * 901, 300 * 1501}));
}

TEST_P(Items, ABarrierThatOnlySomeReachIsAFault) {
  for (const auto& [scope, who] : {std::pair{Scope::group, "work-group"}, {Scope::subgroup, "sub-group"}}) {
    const auto diverge = [meeting = scope] {
      for (auto [i] : tg::items({8}, {8})) tg::when(i % 2 == 0, [&] { tg::barrier(meeting); });
    };
    EXPECT_THAT([&] { run(diverge); }, fails_with(tg::ErrorKind::fault, std::string("only some items of a ") + who));
  }
}

TEST_P(Items, GroupsMustFillTheRange) {
  const auto fill = [](Out y) {
    for (auto [i] : tg::items({y.extent(0)}, {8})) tg::store(y, {i}, 1);
  };
  EXPECT_THAT([&] { run(fill, tg::Buffer({12}, tg::f32)); },
              fails_with(tg::ErrorKind::argument, "multiple of the work-group size [8]"));
}

TEST(ItemsOnCores, AGroupIsSharedOutAmongAClustersCores) {
  const tg::Kernel fill("fill", [](Out y) {
    for (auto [i] : tg::items({1024}, {512})) tg::store(y, {i}, 1);
  });
  EXPECT_THAT(tg::Queue("sim:mlu270").submit(fill, tg::Buffer({1024}, tg::f32)).remarks(),
              ::testing::HasSubstr("128 items at a time on each of 4 cores"));
}

}  // namespace
