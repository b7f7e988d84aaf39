// The timing model, against figures worked out by hand from files/version_1.toml.

#include "backends/sim/timeline.hpp"

#include <gmock/gmock.h>

#include "backends/sim/costs.hpp"
#include "ir/text.hpp"

namespace tegula::sim {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using Unit = Cost::Unit;

constexpr int64_t second_channel = 1 << 20;

Footprint in_core(int64_t bytes) { return {.bytes = bytes}; }
Footprint in_dram(int64_t bytes, int64_t first = 0) { return {.space = Space::global, .bytes = bytes, .first = first}; }

class Timed : public ::testing::Test {
 protected:
  Timed() {
    timeline.start_launch(0);
    timeline.start_phase();
  }

  // The last of these ops. They have operands to choose from.
  const ir::Op& op(std::string_view ops) {
    modules_.push_back(ir::parse(fmt::format(R"(kernel "k" (%i: i64, %s: f32) {{
        phase () {{
          %x = iota [0] : i32[160]
          %v = cast %x : f32[160]
          {}
          yield
        }}
        yield
      }})",
                                             ops),
                                 "test.tile"));
    return **(modules_.back().kernel.body->ops[0]->region().ops.end() - 2);
  }
  const ir::Op& vector_add() { return op("%r = add %v, %v : f32[160]"); }  // 6 + 640 / 64 cycles
  const ir::Op& product(std::string_view type, std::string_view sum) {
    return op(fmt::format(R"(%p = iota [0] : i32[3, 32]
                             %q = iota [0] : i32[32, 20]
                             %a = cast %p : {0}[3, 32]
                             %b = cast %q : {0}[32, 20]
                             %c = constant [0] : {1}[3, 20]
                             %r = mma %a, %b, %c : {1}[3, 20])",
                          type, sum));
  }

  Core& task() { return *timeline.place().at(0); }

  // Runs tasks of these lengths, or gangs of them, in a launch of their own.
  Timing launch(Cycles ready, const std::vector<Cycles>& lengths, int clusters = 0, int cores = 1) {
    timeline.start_launch(ready);
    timeline.start_phase();
    for (const Cycles length : lengths)
      for (Core* core : timeline.place(clusters, cores)) {
        core->wait(core->now() + length);
        timeline.finish(*core);
      }
    return timeline.finish_launch();
  }

  static constexpr Cycles begun = 1000 + 10;  // a launch and a task
  Chip chip = load_chip(VERSION_1_DEVICE);
  Timeline timeline{chip};

 private:
  std::vector<ir::Module> modules_;
};

TEST(Channel, GivesATransferWhatEarlierOnesHaveLeft) {
  Channel channel(10);
  EXPECT_EQ(channel.book(100, 600, 6), 200);
  EXPECT_EQ(channel.book(150, 500, 6), 250);  // 50 cycles at 4, then 50 at 6
  EXPECT_EQ(channel.book(0, 500, 50), 50);    // before both
  EXPECT_EQ(channel.book(0, 1000, 10), 260);  // 50 cycles each at 0, 10, 4, 0 and 4, then 10 at 10
}

TEST(Channel, KeepsToItsBandwidthOverALongRun) {
  Channel channel(2);
  for (int transfer = 0; transfer < 100'000; ++transfer) channel.book(2.0 * transfer, 1, 1);
  EXPECT_NEAR(channel.book(0, 400'000, 2), 250'000, 1e-3);
}

TEST_F(Timed, AnOpCostsByItsUnitAndItsBytes) {
  EXPECT_THAT(cost_of(chip, op("%r = add %i, %i : i64")), FieldsAre(Unit::scalar, 0.5, 0, 0, 0, 0));
  EXPECT_EQ(cost_of(chip, op("%r = exp %s : f32")).cycles, 4 * 6);
  EXPECT_THAT(cost_of(chip, vector_add()), FieldsAre(Unit::vector, 16, 640, 1280, 0, 640));
  EXPECT_EQ(cost_of(chip, op("%r = exp %v : f32[160]")).cycles, 6 + 10 * 6);
  EXPECT_THAT(cost_of(chip, op("%r = cast %v : i8[160]")), FieldsAre(Unit::vector, 16, 160, 640, 0, 160));
  EXPECT_THAT(cost_of(chip, op("%r = reduce_sum %v [0] : f32")), FieldsAre(Unit::vector, 16, 640, 640, 0, 0));
  EXPECT_EQ(cost_of(chip, op("%r = iota [0] : i8[2]")).cycles, 6 + 1);
}

TEST_F(Timed, AnotherWayToAddressBytesCostsNothing) {
  EXPECT_EQ(cost_of(chip, op("%r = reshape %v : f32[16, 10]")).unit, Unit::none);
  EXPECT_EQ(cost_of(chip, op("%r = extract %v [8, 1] : f32[32]")).unit, Unit::none);
  EXPECT_THAT(cost_of(chip, op("%r = extract %v [8, 2] : f32[32]")), FieldsAre(Unit::vector, 6 + 2, 0, 128, 0, 128));
  EXPECT_EQ(cost_of(chip, op("%b = broadcast %s : f32[160]\n%r = mul %v, %b : f32[160]")).core_bytes_read, 640);
}

TEST_F(Timed, AProductIsPaddedOnTheMatrixUnitOrRunsOnTheVectorUnit) {
  // 4 x 32 x 32 multiply-adds once padded, at 512 a cycle
  EXPECT_THAT(cost_of(chip, product("i8", "i32")), FieldsAre(Unit::matrix, 12 + 8, 3 * 32 * 20, 96 + 640, 0, 240));
  // 32 passes over 240 bytes
  EXPECT_THAT(cost_of(chip, product("f32", "f32")), FieldsAre(Unit::vector, 6 + 32 * 4, 32 * 240, 4 * 736, 0, 240));
}

TEST_F(Timed, ACopyCostsItsStartItsBytesAndItsRows) {
  Core& core = task();
  EXPECT_EQ(core.copy(in_core(1600), in_dram(1600), 0), begun + 50 + 100);
  EXPECT_EQ(core.now(), begun);
  const Footprint strided{.space = Space::global, .bytes = 800, .rows = 11, .span = 8000};
  EXPECT_EQ(core.copy(strided, in_core(800), 2000), 2000 + 40 + 100 + 10 * 9);
  // The engine takes it next. It pads what it does not read.
  EXPECT_EQ(core.copy(in_core(1600), in_dram(16), 0), 2230 + 50 + 100);
  EXPECT_EQ(core.counter(Counter::bytes_read, Space::global), 1616);
  EXPECT_EQ(core.counter(Counter::bytes_written, Space::core), 3200);
  EXPECT_EQ(core.counter(Counter::instructions, Space::global), 3);
}

TEST_F(Timed, DifferentEnginesOverlapAndOneEngineDoesNot) {
  Core& core = task();
  const auto async = [&](const ir::Op& body, Cycles after = 0) {
    core.begin_async(after);
    core.compute(body);
    return core.end_async();
  };
  const Cycles copied = core.copy(in_core(160), in_dram(160), 0);
  EXPECT_EQ(async(product("i8", "i32")), begun + 20);
  EXPECT_EQ(async(vector_add()), begun + 16);
  core.compute(vector_add());
  EXPECT_EQ(core.now(), begun + 32);
  EXPECT_EQ(async(vector_add(), copied), begun + 60 + 16);
  EXPECT_EQ(core.now(), begun + 32);
  timeline.finish(core);
  EXPECT_EQ(timeline.finish_launch().end, begun + 76);
}

TEST_F(Timed, AsyncBodiesShareOneScalarUnit) {
  Core& core = task();
  for (const Cycles end : {begun + 24, begun + 48}) {
    core.begin_async(0);
    core.compute(op("%r = exp %s : f32"));
    EXPECT_EQ(core.end_async(), end);
  }
}

TEST_F(Timed, CoresShareAChannelButNotTwo) {
  const std::vector<Core*> cores = timeline.place(2, 2);
  EXPECT_EQ(cores[0]->copy(in_core(1600), in_dram(1600), 0), begun + 50 + 100);
  EXPECT_EQ(cores[1]->copy(in_core(1600), in_dram(1600), 0), begun + 50 + 200);
  EXPECT_EQ(cores[2]->copy(in_core(1600), in_dram(1600, second_channel), 0), begun + 50 + 100);
}

TEST_F(Timed, AFarChannelIsLaterAndSlower) {
  Core& core = task();
  EXPECT_EQ(core.copy(in_core(1600), in_dram(1600, second_channel), 0), begun + 50 + 60 + 400);
  EXPECT_EQ(core.copy(in_core(1600), in_dram(1600, second_channel - 800), 2000), 2000 + 50 + 60 + 200);
  const Footprint spilled{.space = Space::spill, .bytes = 1600, .first = second_channel};
  EXPECT_EQ(core.copy(in_core(1600), spilled, 3000), 3000 + 50 + 100);
  core.scalar_access(in_dram(4, second_channel), false);
  EXPECT_EQ(core.now(), begun + 100 + 60);
}

TEST_F(Timed, TheCacheDropsTheLineUsedLongestAgo) {
  Core& core = task();
  std::string outcomes;
  // It has 4 sets of 2 lines, so bytes 0, 256 and 512 compete.
  for (const int64_t first : {0, 60, 64, 256, 0, 512, 0, 256, 64}) {
    const int64_t before = core.counter(Counter::cache_misses, Space::global);
    core.scalar_access(in_dram(4, first), false);
    outcomes += core.counter(Counter::cache_misses, Space::global) > before ? 'm' : '.';
  }
  EXPECT_EQ(outcomes, "m.mm.m.m.");
  EXPECT_EQ(core.now(), begun + 5 * 100 + 4 * 5);
}

TEST_F(Timed, ABarrierHoldsAllUntilTheLastArrives) {
  const std::vector<Core*> cores = timeline.place(1, 2);
  cores[1]->wait(5000);
  EXPECT_TRUE(timeline.is_ahead(*cores[1]));
  EXPECT_FALSE(timeline.is_ahead(*cores[0]));
  timeline.barrier(cores);
  EXPECT_THAT((std::array{cores[0]->now(), cores[1]->now()}), ElementsAre(5030, 5030));
}

TEST_F(Timed, ALargeGridRunsInRounds) {
  EXPECT_EQ(launch(0, std::vector<Cycles>(9, 90)).end, 1000 + 3 * 100);
  EXPECT_EQ(launch(5000, {290, 90, 90, 90, 90, 90, 90, 90, 90, 90}).end, 6000 + 300);
}

TEST_F(Timed, LaunchesShareTheCoresAndAGangWaitsForWholeClusters) {
  EXPECT_EQ(launch(0, {490}).end, 1500);
  const Timing beside = launch(0, {90}, 1, 1);
  EXPECT_THAT(std::tie(beside.start, beside.end), FieldsAre(0, 1100));
  const Timing both = launch(0, {90}, 2, 1);
  EXPECT_THAT(std::tie(both.start, both.end), FieldsAre(500, 1600));
  // The gang used two cores, but held all four.
  EXPECT_EQ(launch(0, {90}).end, 1700);
}

TEST_F(Timed, TheHostsCopiesTakeTurnsAndShareDramWithTheCores) {
  const Footprint on_chip{.space = Space::chip, .bytes = 800};
  EXPECT_EQ(timeline.host_copy(on_chip, in_dram(800, second_channel), 0).end, 500 + 100);
  const Timing second = timeline.host_copy(on_chip, in_dram(800), 0);
  EXPECT_THAT(std::tie(second.start, second.end), FieldsAre(600, 1200));
  // From 1060 on: 40 cycles at 16, 100 at the 8 that are left, then 10 at 16.
  EXPECT_EQ(task().copy(in_core(1600), in_dram(1600), 0), 1210);
}

}  // namespace
}  // namespace tegula::sim
