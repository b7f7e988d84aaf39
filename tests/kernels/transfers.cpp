// The host's copies and fills, chip memory, and events across queues.

#include <optional>
#include <thread>

#include "support/devices.hpp"
#include "support/failures.hpp"

namespace tegula::testing {
namespace {

TEGULA_DEVICE_SUITE(Transfers);

const Kernel add_one("add_one", [](In x, Out y) {
  for (auto [i] : tiles(y, {256})) store(y, {i}, load(x, {i}, {256}) + 1);
});

// Matches an error that names this line of this file.
auto refused(int line, const std::string& text, ErrorKind kind = ErrorKind::argument) {
  return fails_with(kind, std::string(__FILE__) + ':' + std::to_string(line) + ": " + text);
}

TEST_P(Transfers, CopyAndFillTouchOnlyTheirSubBuffers) {
  const Buffer x = counting({3, 4}, i16), y({3, 4}, i16);
  queue.fill(y.slice({0, 1}, {3, 2}), -7);
  queue.copy(y.slice({1, 2}, {2, 2}), x.slice({0, 0}, {2, 2}));
  queue.copy(y.slice({1, 1}, {0, 2}), x.slice({3, 0}, {0, 2}));
  EXPECT_THAT(numbers_of(y), are({0, -7, -7, 0, 0, -7, 1, 2, 0, -7, 5, 6}));
}

TEST_P(Transfers, CopyTakesAnyLayoutAndOverlap) {
  const Buffer x = counting({6});
  queue.copy(x.slice({1}, {5}), x.slice({0}, {5}));
  EXPECT_THAT(numbers_of(x), are({1, 1, 2, 3, 4, 5}));
  float memory[6] = {};
  queue.copy(Buffer::wrap(memory + 4, {2, 3}, {1, -2}), pack(counting({2, 3}), queue.device())).wait();
  EXPECT_THAT(memory, ::testing::ElementsAre(3, 6, 2, 5, 1, 4));
}

TEST_P(Transfers, FillTakesEveryTypeAndRank) {
  for (const DType type : {i8, u16, i64, f16, bf16, f32, f64}) {
    for (const Shape& shape : {Shape{}, {5}, {2, 1, 3}}) {
      const Buffer buffer(shape, type);
      queue.fill(buffer, 3);
      EXPECT_EQ(numbers_of(buffer), Numbers(buffer.size(), 3));
    }
  }
  const Buffer mask({2}, boolean);
  queue.fill(mask, true);
  EXPECT_THAT(numbers_of(mask), are({1, 1}));
}

TEST_P(Transfers, MisuseNamesTheLineTheRuleAndTheValues) {
  const float constant[2] = {};
  const Buffer x({2}, f32), bytes({2}, u8), longer({3}, f32), fixed = Buffer::wrap(constant, {2});
  const std::string unlike = "copy needs buffers of one type and shape, got f32[2] from ";
  EXPECT_THAT([&] { x.slice({1}, {2}); }, refused(__LINE__, "a slice must lie inside its buffer of shape [2]"));
  EXPECT_THAT([&] { queue.copy(x, longer); }, refused(__LINE__, unlike + "f32[3]"));
  EXPECT_THAT([&] { queue.copy(x, bytes); }, refused(__LINE__, unlike + "u8[2]"));
  EXPECT_THAT([&] { queue.copy(fixed, x); }, refused(__LINE__, "the destination of copy is written, but"));
  EXPECT_THAT([&] { queue.fill(fixed, 1); }, refused(__LINE__, "the destination of fill is written, but"));
  EXPECT_THAT([&] { queue.fill(bytes, 256); }, refused(__LINE__, "fill got the i32 256, which does not fit"));
  EXPECT_THAT([&] { queue.fill(bytes, 0.5); }, refused(__LINE__, "fill got the f64 0.5, which does not fit"));
}

// Sends the bands of x through two pairs of buffers, with a queue for each stage.
std::vector<Event> stream(const Device& device, const Buffer& x, const Buffer& y, std::int64_t band) {
  Queue up(device), compute(device), down(device);
  const Buffer in({2 * band}, f32, device, Chip::preferred), out({2 * band}, f32, device, Chip::preferred);
  std::vector<Event> events;
  for (std::int64_t at = 0; at < x.size(); at += band) {
    const Buffer from = in.slice({at % (2 * band)}, {band}), to = out.slice({at % (2 * band)}, {band});
    events.push_back(up.copy(from, x.slice({at}, {band})));
    events.push_back(compute.submit(add_one, from, to));
    events.push_back(down.copy(y.slice({at}, {band}), to));
  }
  return events;
}

TEST_P(Transfers, ThreeQueuesAreOrderedByTheirAccessesAlone) {
  const Buffer y({20 * 512}, f32);
  stream(queue.device(), counting({20 * 512}), y, 512);
  Numbers expected(20 * 512);
  std::iota(expected.begin(), expected.end(), 2);
  EXPECT_EQ(numbers_of(y), expected);
}

TEST_P(Transfers, AFaultPassesThroughACopy) {
  const Buffer middle({}, f32), end({}, f32);
  queue.submit(Kernel("failing", [](InOut x) { check(x() > 0, "positive"); }), middle);
  Queue other(queue.device());
  EXPECT_THAT([&] { other.copy(end, middle).wait(); }, fails_with(ErrorKind::fault, "positive"));
}

TEST_P(Transfers, ChipMemoryIsRequiredOrPreferred) {
  const Device& device = queue.device();
  const bool has_chip = device.target().capacity(Space::chip) > 0;
  const Buffer x({3}, f32, device, Chip::preferred);
  EXPECT_EQ(x.space(), has_chip ? Space::chip : Space::global);
  queue.submit(add_one, x, x);
  EXPECT_THAT(numbers_of(x), are({1, 1, 1}));
  if (has_chip) return;
  const std::string why = "a buffer f32[64] requires 256 bytes of chip memory, but " + device.name() + " has none";
  EXPECT_THAT([&] { Buffer({64}, f32, device, Chip::required); }, refused(__LINE__, why, ErrorKind::device));
}

// ---- On the simulated device that has chip memory

class ChipMemory : public ::testing::Test {
 protected:
  static constexpr std::int64_t capacity = 2 << 20;
  Device device{"sim:rcar-v3h"};
  Queue queue{device};
};

TEST_F(ChipMemory, ComesBackWithTheLastSubBuffer) {
  std::optional<Buffer> part = Buffer({capacity - 16}, u8, device, Chip::required).slice({5}, {1});
  EXPECT_EQ(part->space(), Space::chip);
  queue.fill(*part, 1);
  EXPECT_EQ(Buffer({4}, f32, device, Chip::preferred).space(), Space::chip);
  EXPECT_EQ(Buffer({5}, f32, device, Chip::preferred).space(), Space::global);
  EXPECT_THAT(
      [&] { Buffer({5}, f32, Device("sim:rcar-v3h"), Chip::required); },
      fails_with(ErrorKind::device, "requires 20 bytes of chip memory, but sim:rcar-v3h has 16 free of 2097152"));
  part.reset();
  EXPECT_EQ(Buffer({capacity}, u8, device, Chip::required).space(), Space::chip);
}

TEST_F(ChipMemory, TheKernelIsTheSameEitherWay) {
  const Buffer near({1000}, f32, device, Chip::required), far({1000}, f32), y({1000}, f32);
  const Event from_dram = queue.submit(add_one, far, y);
  const std::int64_t traced = device.statistics().kernels_traced;
  const Event from_chip = queue.submit(add_one, near, y);
  EXPECT_EQ(device.statistics().kernels_traced, traced);
  EXPECT_EQ(from_dram.count(Counter::bytes_read, Space::global), 4000);
  EXPECT_EQ(from_chip.count(Counter::bytes_read, Space::global), 0);
  EXPECT_EQ(from_chip.count(Counter::bytes_read, Space::chip), 4000);
  EXPECT_LT(from_chip.elapsed_ms(), from_dram.elapsed_ms());

  Queue("cpu").submit(add_one, y, near);
  EXPECT_EQ(numbers_of(near), Numbers(1000, 2));
}

TEST_F(ChipMemory, ATransferCountsItsBytesAndPaysForItsRows) {
  const Buffer near({64, 16}, f32, device, Chip::required);
  const Event dense = queue.copy(near, Buffer({64, 16}, f32, device));
  const Event strided = queue.copy(near, Buffer({64, 32}, f32, device).slice({0, 0}, {64, 16}));
  const Event filled = queue.fill(near, 1);
  EXPECT_EQ(strided.count(Counter::bytes_read, Space::global), 4096);
  EXPECT_EQ(strided.count(Counter::bytes_written, Space::chip), 4096);
  EXPECT_EQ(filled.count(Counter::bytes_read, Space::global), 0);
  EXPECT_EQ(filled.count(Counter::bytes_written, Space::chip), 4096);
  EXPECT_GT(strided.elapsed_ms(), dense.elapsed_ms());
  EXPECT_NEAR(elapsed_ms({filled, dense}), dense.elapsed_ms() + strided.elapsed_ms() + filled.elapsed_ms(), 1e-8);
}

TEST_F(ChipMemory, QueuesOverlapInModelledTimeAndAlikeOnEveryRun) {
  const Buffer x({8 * 4096}, f32, device), y({8 * 4096}, f32);
  const std::vector<Event> events = stream(device, x, y, 4096);
  double apart = 0;
  for (const Event& event : events) apart += event.elapsed_ms();
  EXPECT_LT(elapsed_ms(events), 0.7 * apart);
  for (int again = 0; again < 5; ++again) EXPECT_NEAR(elapsed_ms(stream(device, x, y, 4096)), elapsed_ms(events), 1e-7);
}

TEST_F(ChipMemory, AReadFollowsAWriteThatTheHostHasLongFinished) {
  const Buffer x({4096}, f32), y({4096}, f32);
  const Event first = queue.fill(x, 1);
  while (!first.done()) std::this_thread::yield();
  const Event second = Queue(device).submit(add_one, x, y);
  EXPECT_NEAR(elapsed_ms({first, second}), first.elapsed_ms() + second.elapsed_ms(), 1e-8);
}

TEST_F(ChipMemory, ModelledAndRealTimesDoNotMix) {
  const std::vector events = {queue.fill(Buffer({1}, f32), 1), Queue("cpu").fill(Buffer({1}, f32), 1)};
  EXPECT_THAT([&] { elapsed_ms(events); }, fails_with(ErrorKind::argument, "simulated and of real devices"));
  EXPECT_EQ(events[1].count(Counter::bytes_written), 0);
  EXPECT_EQ(elapsed_ms({Event()}), 0);
}

}  // namespace
}  // namespace tegula::testing
