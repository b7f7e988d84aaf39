// Each fault that a simulated device must name, beside the nearest kernel that is right and must raise no report.

#include <fmt/format.h>

#include <source_location>

#include "support/devices.hpp"
#include "support/failures.hpp"

namespace tegula::testing {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr std::int64_t n = 256;

// The line after the latest call of mark().
struct Line {
  void mark(std::source_location where = std::source_location::current()) { number = where.line() + 1; }
  auto is_named() const { return ContainsRegex(fmt::format("checker.cpp:{}[^0-9]", number)); }

  unsigned number = 0;
};

class Checker : public DeviceTest {
 protected:
  // Empty if there is none.
  template <class Body, class... Arguments>
  std::string report(const Body& body, const Arguments&... arguments) {
    try {
      run(body, arguments...);
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::fault) << error.what();
      return error.what();
    }
    return "";
  }

  // Of a kernel that should double `length` floats.
  std::string report_of_doubling(const auto& body, std::int64_t length = 4 * n) {
    const Buffer x = counting({length}), y({length}, f32);
    std::string text = report(body, x, y);
    Numbers expected = numbers_of(x);
    for (double& number : expected) number *= 2;
    EXPECT_EQ(text.empty() ? numbers_of(y) : expected, expected);
    return text;
  }

  auto names_both(const std::string& fault) const {
    return AllOf(HasSubstr(fault), earlier.is_named(), later.is_named(),
                 ContainsRegex("core [0-9]+ of cluster [0-9]+"));
  }

  Line earlier, later;
};
TEGULA_RUN_ON(Checker, simulated_choices);

// For the devices with cluster memory, and several cores to share it.
class GangChecker : public Checker {};
INSTANTIATE_TEST_SUITE_P(On, GangChecker,
                         ::testing::Values(DeviceChoice{"mlu270", "sim:mlu270"},
                                           DeviceChoice{"rcar_v3h", "sim:rcar-v3h"}),
                         ::testing::PrintToStringParamName());

TEST_P(Checker, ACopyLandsInTheSlotBeingRead) {
  const auto kernel = [&](bool swaps_first) {
    return [this, swaps_first](In x, Out y) {
      const Scratch slots({2, n}, f32);
      Token next = copy_async(slots[0], x.slice({0}, {n}));
      for (auto i : range(0, x.extent(0), n)) {
        const Tile p = i / n % 2;
        wait(next);
        earlier.mark();
        next = copy_async(slots[swaps_first ? 1 - p : p], x.slice({i + n}, {n}));
        later.mark();
        store(y, {i}, 2 * load(slots[p], {0}, {n}));
      }
      wait(next);
    };
  };
  for (const int trips : {0, 1, 7, 8}) EXPECT_THAT(report_of_doubling(kernel(true), trips * n), IsEmpty());
  const std::string text = report_of_doubling(kernel(false));
  EXPECT_THAT(text,
              AllOf(names_both("has a race"), HasSubstr("reads bytes 0 to 1023 of the core Scratch f32[2, 256]")));
}

TEST_P(Checker, ACopyIsInFlightAtTheEnd) {
  const auto kernel = [&](bool waits) {
    return [this, waits](In x, Out y) {
      const Scratch values({4 * n}, f32);
      store(values, {0}, 2 * load(x, {0}, {4 * n}));
      later.mark();
      const Token stored = copy_async(y, values);
      if (waits) wait(stored);
    };
  };
  EXPECT_THAT(report_of_doubling(kernel(true)), IsEmpty());
  const std::string text = report_of_doubling(kernel(false));
  EXPECT_THAT(text, AllOf(HasSubstr("leaves work in flight"), later.is_named(), HasSubstr("4096 bytes of argument 2")));
}

TEST_P(Checker, AStageOverwritesWhatTheNextStillReads) {
  enum class Forgets : std::uint8_t { nothing, the_compute, the_store };
  Line loading, computing, storing;
  const auto kernel = [&](Forgets forgets) {
    return [&, forgets](In x, Out y) {
      const Scratch in({2, n}, f32), out({2, n}, f32);
      Tokens computed(2), stored(2);
      for (auto i : range(0, x.extent(0), n)) {
        const Tile p = i / n % 2;
        const Token in_is_free = forgets == Forgets::the_compute ? Token() : computed[p];
        const Token out_is_free = forgets == Forgets::the_store ? Token() : stored[p];
        loading.mark();
        const Token loaded = copy_async(in[p], x.slice({i}, {n}), {in_is_free});
        computing.mark();
        computed[p] = async({loaded, out_is_free}, [&] { store(out[p], {0}, 2 * load(in[p], {0}, {n})); });
        storing.mark();
        stored[p] = copy_async(y.slice({i}, {n}), out[p], {computed[p]});
      }
      wait(stored);
    };
  };
  EXPECT_THAT(report_of_doubling(kernel(Forgets::nothing)), IsEmpty());
  std::string text = report_of_doubling(kernel(Forgets::the_compute));
  EXPECT_THAT(text, AllOf(HasSubstr("has a race: this copy"), loading.is_named(), computing.is_named()));
  text = report_of_doubling(kernel(Forgets::the_store));
  EXPECT_THAT(text, AllOf(HasSubstr("has a race: this store"), computing.is_named(), storing.is_named()));
}

TEST_P(Checker, HandPlacedScratchesOverlap) {
  const auto kernel = [&](std::int64_t apart) {
    return [this, apart](In x, Out y) {
      const Scratch a({4096}, f32, Space::core, Address{0}), b({4096}, f32, Space::core, Address{apart});
      copy(a, x);
      earlier.mark();
      copy(b, x);
      later.mark();
      store(y, {0}, load(a, {0}, {4096}) + load(b, {0}, {4096}));
    };
  };
  EXPECT_THAT(report_of_doubling(kernel(16384), 4096), IsEmpty());
  const std::string text = report_of_doubling(kernel(8192), 4096);
  EXPECT_THAT(text, AllOf(names_both("has scratches that overlap"), HasSubstr("bytes 8192 to 16383")));
  queue = Queue(Device(GetParam().name, {.ignore_addresses = true}));
  EXPECT_THAT(report_of_doubling(kernel(8192), 4096), IsEmpty());
}

TEST_P(Checker, AWrongStrideMakesTasksCollideOrLeavesAGap) {
  const auto kernel = [&](std::int64_t stride) {
    return [this, stride](In x, Out y) {
      for (auto [t] : tasks({4})) {
        earlier.mark();
        store(y, {t * stride}, 2 * load(x, {t * n}, {n}));
      }
      later = earlier;
    };
  };
  EXPECT_THAT(report_of_doubling(kernel(n)), IsEmpty());
  std::string text = report_of_doubling(kernel(n - 8));
  EXPECT_THAT(text, AllOf(names_both("has a race"), HasSubstr("task 0"), HasSubstr("task 1"),
                          HasSubstr("bytes 992 to 1023 of argument 2")));
  text = report_of_doubling(kernel(n + 8));
  EXPECT_THAT(text, AllOf(names_both("leaves 96 bytes of an Out unwritten"), HasSubstr("bytes 1024 to 1055")));
}

TEST_P(Checker, TasksRaceEvenIfOneEndedLongBeforeTheOtherBegan) {
  const auto text = report(
      [&](InOut y) {
        for (auto [t] : tasks({200})) {
          earlier.mark();
          when(t == 0, [&] { store(y, {0}, 1.0F); });
          later.mark();
          when(t == 199, [&] { store(y, {1}, y(0)); });
        }
      },
      counting({2}));
  EXPECT_THAT(text, AllOf(names_both("has a race"), HasSubstr("task 199")));
}

TEST_P(Checker, PhasesAreOrderedAndAtomicsDoNotRace) {
  const Buffer total = counting({2});
  const auto kernel = [](bool peeks) {
    return [peeks](InOut y) {
      for (auto [t] : tasks({40})) {
        atomic_add(y, {0}, cast(t, f32));
        if (peeks) check(y(0) >= 0, "not negative");
      }
      store(y, {1}, y(0));
    };
  };
  EXPECT_THAT(report(kernel(false), total), IsEmpty());
  EXPECT_EQ(numbers_of(total), (Numbers{781, 781}));
  EXPECT_THAT(report(kernel(true), total), HasSubstr("has a race"));
}

TEST_P(Checker, ArgumentsThatOverlapAreOneMemory) {
  const auto shift = [](In x, Out y) {
    for (auto [t] : tasks({4})) store(y, {t * n}, load(x, {t * n}, {n}));
  };
  const Buffer all = counting({5 * n});
  EXPECT_THAT(report(shift, all.slice({0}, {4 * n}), all.slice({n}, {4 * n})), HasSubstr("has a race"));
  const Buffer same = counting({4 * n});
  EXPECT_THAT(report(shift, same, same), IsEmpty());
}

TEST_P(Checker, ASpinOnAnotherTasksFlagIsReportedNotWaitedOut) {
  const auto text = report(
      [&](InOut flag) {
        for (auto [t] : tasks({2})) {
          Tile spins = 0.0F;
          earlier.mark();
          when(t == 0, [&] { loop_while([&] { return flag(0) == 1; }, [&] { spins += 1; }); });
          store(flag, {1 + t}, spins);
          later.mark();
          when(t == 1, [&] { store(flag, {0}, 0.0F); });
        }
      },
      counting({3}));
  EXPECT_THAT(text, names_both("has a race"));
}

TEST_P(Checker, AScratchOrAnOutIsReadBeforeItIsWritten) {
  const auto kernel = [&](std::int64_t cleared) {
    return [this, cleared](In x, Out y) {
      const Scratch sum({4 * n}, f32);
      store(sum, {0}, zeros({cleared}, f32));
      later.mark();
      store(y, {0}, load(sum, {0}, {4 * n}) + 2 * load(x, {0}, {4 * n}));
    };
  };
  EXPECT_THAT(report_of_doubling(kernel(4 * n)), IsEmpty());
  std::string text = report_of_doubling(kernel(3 * n));
  EXPECT_THAT(text, AllOf(HasSubstr("reads unwritten memory"), later.is_named(), HasSubstr("bytes 3072 to 4095")));
  text = report([](Out y) { store(y, {0}, y(0) + 1); }, counting({1}));
  EXPECT_THAT(text, AllOf(HasSubstr("reads unwritten memory"), HasSubstr("an InOut keeps them")));
}

TEST_P(Checker, AScratchKeepsNothingFromTheCoresLastTask) {
  const auto text = report(
      [](In x, Out y) {
        for (auto [t] : tasks({100})) {
          const Scratch kept({n}, f32);
          when(t < 99, [&] { store(kept, {0}, load(x, {0}, {n})); });
          store(y, {t * n}, load(kept, {0}, {n}));
        }
      },
      counting({n}), counting({100 * n}));
  EXPECT_THAT(text, AllOf(HasSubstr("reads unwritten memory"), HasSubstr("task 99")));
}

TEST_P(Checker, TheOnlyWaitIsInALoopOfNoTrips) {
  const auto kernel = [&](In x, Out y, Scalar trips) {
    const Scratch values({n}, f32);
    earlier.mark();
    const Token loaded = copy_async(values, x);
    for ([[maybe_unused]] auto trip : range(trips)) wait(loaded);
    later.mark();
    store(y, {0}, load(values, {0}, {n}));
  };
  EXPECT_THAT(report(kernel, counting({n}), counting({n}), std::int64_t{2}), IsEmpty());
  const std::string text = report(kernel, counting({n}), counting({n}), std::int64_t{0});
  EXPECT_THAT(text, names_both("has a race"));
}

TEST_P(Checker, APendingValueIsUsedBeforeItsWait) {
  const auto kernel = [&](bool waits_first) {
    return [this, waits_first](In x, Out y) {
      Tile values = load(x, {0}, {4 * n});
      earlier.mark();
      const Token doubled = async({}, [&] { values = 2 * values; });
      if (waits_first) wait(doubled);
      later.mark();
      store(y, {0}, values);
      wait(doubled);
    };
  };
  EXPECT_THAT(report_of_doubling(kernel(true)), IsEmpty());
  const std::string text = report_of_doubling(kernel(false));
  EXPECT_THAT(text, names_both("uses a pending value"));
}

TEST_P(Checker, ACopyStartsOffTheDevicesAlignment) {
  const int alignment = queue.device().target().alignment;
  const auto kernel = [&](In x, Out y, Scalar offset) {
    const Scratch bytes({2 * n}, u8);
    later.mark();
    copy(bytes.slice({offset}, {n}), x);
    store(y, {0}, load(bytes, {offset}, {n}));
  };
  const Buffer x = counting({100}, u8), y({100}, u8);
  EXPECT_THAT(report(kernel, x, y, std::int64_t{alignment}), IsEmpty());
  const std::string text = report(kernel, x, y, std::int64_t{alignment + 1});
  EXPECT_THAT(text, AllOf(HasSubstr("has a misaligned copy"), later.is_named(),
                          HasSubstr(fmt::format("a multiple of {}", alignment))));
}

TEST_P(Checker, ACopyGoesAWayThatTheDeviceLacks) {
  const auto kernel = [&](In x, Out y) {
    later.mark();
    copy(y, x);
  };
  const std::string text = report(kernel, counting({n}), counting({n}));
  EXPECT_THAT(text,
              AllOf(HasSubstr("no copy from global to global memory"), later.is_named(), HasSubstr("1024 bytes")));
}

TEST_P(Checker, CanBeSwitchedOff) {
  const auto collide = [](Out y) {
    for (auto [t] : tasks({2})) store(y, {0}, 7.0F);
  };
  const Buffer y({1}, f32);
  EXPECT_THAT(report(collide, y), HasSubstr("has a race"));
  queue = Queue(Device(GetParam().name, {.checks = false}));
  EXPECT_THAT(report(collide, y), IsEmpty());
  EXPECT_EQ(numbers_of(y), Numbers{7});
}

TEST_P(GangChecker, ACoreReadsWhatAnotherWroteWithNoBarrierBetween) {
  enum class Order : std::uint8_t { wait_then_barrier, barrier_then_wait, wait_alone };
  const auto kernel = [&](Order order) {
    return [this, order](In x, Out y) {
      for (auto [t] : tasks({4}, Gang{.clusters = 1, .cores = 4})) {
        const Scratch shared({4, n}, f32, Space::cluster), mine({n}, f32), theirs({n}, f32);
        store(mine, {0}, 2 * load(x, {t * n}, {n}));
        earlier.mark();
        const Token written = copy_async(shared[t], mine);
        if (order == Order::barrier_then_wait) barrier(Scope::cluster);
        wait(written);
        if (order == Order::wait_then_barrier) barrier(Scope::cluster);
        later.mark();
        copy(theirs, shared[(t + 1) % 4]);
        copy(y.slice({(t + 1) % 4 * n}, {n}), theirs);
      }
    };
  };
  EXPECT_THAT(report_of_doubling(kernel(Order::wait_then_barrier)), IsEmpty());
  for (const Order order : {Order::barrier_then_wait, Order::wait_alone}) {
    const std::string text = report_of_doubling(kernel(order));
    EXPECT_THAT(text, AllOf(names_both("has a race"), HasSubstr("of the cluster Scratch f32[4, 256]")));
  }
}

TEST_P(GangChecker, AClusterBarrierDoesNotOrderTwoClusters) {
  const auto kernel = [&](Scope scope) {
    return [this, scope](InOut y) {
      for (auto [t] : tasks({4}, Gang{.clusters = 2, .cores = 2})) {
        earlier.mark();
        store(y, {t}, cast(t, f32));
        barrier(scope);
        later.mark();
        store(y, {4 + t}, y(3 - t));
      }
    };
  };
  const Buffer y({8}, f32);
  EXPECT_THAT(report(kernel(Scope::gang), y), IsEmpty());
  EXPECT_EQ(numbers_of(y), (Numbers{0, 1, 2, 3, 3, 2, 1, 0}));
  const std::string text = report(kernel(Scope::cluster), y);
  EXPECT_THAT(text, AllOf(names_both("has a race"), HasSubstr("no barrier over the gang")));
}

TEST_P(GangChecker, OnlySomeCoresReachABarrier) {
  const auto text = report([&] {
    for (auto [t] : tasks({4}, Gang{.clusters = 1, .cores = 4})) {
      later.mark();
      when(t != 2, [] { barrier(Scope::cluster); });
    }
  });
  EXPECT_THAT(text, AllOf(HasSubstr("is in a deadlock"), later.is_named(), HasSubstr("task 2 has ended")));
}

TEST_P(GangChecker, AGangMustFitTheDevice) {
  const auto wide = [] {
    for (auto [t] : tasks({8}, Gang{.clusters = 1, .cores = 8})) check(t >= 0, "not negative");
  };
  EXPECT_THAT([&] { run(wide); }, fails_with(ErrorKind::device, "a gang of 1 x 8 cores does not fit"));
}

}  // namespace
}  // namespace tegula::testing
