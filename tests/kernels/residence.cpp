// What the runtime moves between the host and devices that have memory of their own.

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <optional>
#include <random>
#include <regex>
#include <sstream>
#include <thread>

#include "support/devices.hpp"
#include "support/failures.hpp"

namespace tegula::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;

const Kernel add_one("add_one", [](In x, Out y) {
  for (auto [i, j] : tiles(y, {4, 32})) store(y, {i, j}, load(x, {i, j}, {4, 32}) + 1);
});

const Kernel twice("twice", [](InOut x) {
  for (auto [i, j] : tiles(x, {4, 32})) store(x, {i, j}, load(x, {i, j}, {4, 32}) * 2);
});

// The sample device file, with 64 KiB of global memory and a link. A cycle is a nanosecond.
Device small_device() {
  std::ostringstream sample;
  sample << std::ifstream(VERSION_1_DEVICE).rdbuf();
  const auto path = std::filesystem::temp_directory_path() / ("tegula-small-" + std::to_string(getpid()) + ".toml");
  std::ofstream(path)
      << std::regex_replace(sample.str(), std::regex("1_073_741_824"), "65_536")
      << "[link]\nbytes_per_cycle = 4\npageable_bytes_per_cycle = 1\nstart_cycles = 300\nrow_cycles = 7\n";
  Device device("sim:" + path.string());
  std::filesystem::remove(path);
  return device;
}

class Residence : public ::testing::Test {
 protected:
  struct Moved {
    std::int64_t uploads, bytes_uploaded, downloads, bytes_downloaded;
  };

  // Since it was last asked.
  Moved moved() {
    const DeviceStatistics now = device.statistics(), then = std::exchange(seen_, now);
    return {now.uploads - then.uploads, now.bytes_uploaded - then.bytes_uploaded, now.downloads - then.downloads,
            now.bytes_downloaded - then.bytes_downloaded};
  }
  static auto nothing() { return FieldsAre(0, 0, 0, 0); }
  static auto up(std::int64_t bytes) { return FieldsAre(1, bytes, 0, 0); }
  static auto down(std::int64_t bytes) { return FieldsAre(0, 0, 1, bytes); }
  static std::int64_t cycles_of(const std::vector<Event>& events) { return std::llround(elapsed_ms(events) * 1e6); }

  Device device = small_device();
  Queue queue{device};

 private:
  DeviceStatistics seen_ = device.statistics();
};

TEST_F(Residence, AChainUploadsItsInputAndDownloadsWhatIsRead) {
  const Buffer x = counting({2, 3}), middle({2, 3}, f32), y({2, 3}, f32);
  Queue other(device);
  queue.submit(add_one, x, middle);
  other.submit(twice, middle);
  queue.submit(add_one, middle, y);
  queue.submit(add_one, x, middle);
  queue.wait();
  EXPECT_THAT(moved(), up(24));
  EXPECT_THAT(numbers_of(y.slice({1, 0}, {1, 3})), are({11, 13, 15}));
  EXPECT_THAT(moved(), down(12));
  EXPECT_THAT(numbers_of(y), are({5, 7, 9, 11, 13, 15}));
  EXPECT_THAT(moved(), down(12));
  numbers_of(y);
  numbers_of(x);
  queue.submit(twice, y);
  EXPECT_THAT(moved(), nothing());
}

TEST_F(Residence, AnOutWithGapsIsNotUploadedAndLeavesThemAlone) {
  const Buffer y = counting({3, 4}), zeros({3, 2}, f32, device);
  queue.submit(add_one, zeros, y.slice({0, 1}, {3, 2}));
  EXPECT_THAT(numbers_of(y), are({1, 1, 1, 4, 5, 1, 1, 8, 9, 1, 1, 12}));
  EXPECT_THAT(moved(), down(24));
  queue.submit(twice, y);
  EXPECT_THAT(moved(), up(24));
  EXPECT_THAT(numbers_of(y), are({2, 2, 2, 8, 10, 2, 2, 16, 18, 2, 2, 24}));
}

TEST_F(Residence, OtherDevicesGetOnlyWhatTheyRead) {
  const Buffer x({2, 3}, f32), y({1, 3}, f32);
  Queue cpu("cpu"), cube("sim:cube");
  queue.fill(x, 5);
  cpu.fill(x.slice({0, 0}, {1, 1}), 1);
  EXPECT_THAT(moved(), nothing());
  cube.submit(add_one, x.slice({0, 0}, {1, 3}), y);
  EXPECT_THAT(moved(), down(8));
  queue.copy(x.slice({1, 0}, {1, 3}), y);
  EXPECT_THAT(moved(), up(12));
  cpu.submit(twice, x);
  EXPECT_THAT(moved(), down(12));
  EXPECT_THAT(numbers_of(x), are({2, 10, 10, 4, 12, 12}));
}

TEST_F(Residence, DeviceAndChipBuffersStartThereAsZeros) {
  for (const Buffer& x : {Buffer({1, 2}, f32, device), Buffer({1, 2}, f32, device, Chip::required)}) {
    queue.submit(twice, x.slice({0, 0}, {1, 1}));
    EXPECT_THAT(numbers_of(x), are({0, 0}));
    EXPECT_THAT(moved(), down(8));
  }
  EXPECT_THAT(numbers_of(Buffer({2}, f32, Device("cpu"))), are({0, 0}));
  EXPECT_THAT(numbers_of(Buffer({2, 0}, f32, device)), are({}));
  EXPECT_THAT(moved(), nothing());
}

TEST_F(Residence, BorrowedMemoryStaysUntilAWaitAndIsThenUploadedAgain) {
  float memory[] = {1, 2};
  for (int step = 0; step < 3; ++step) queue.submit(twice, Buffer::wrap(memory, {1, 2}));
  EXPECT_THAT(moved(), up(8));
  queue.wait();
  EXPECT_THAT(memory, ElementsAre(8, 16));
  EXPECT_THAT(moved(), down(8));
  memory[0] = 3;
  queue.submit(twice, Buffer::wrap(memory, {1, 2})).wait();
  EXPECT_THAT(memory, ElementsAre(6, 32));
  EXPECT_THAT(moved(), FieldsAre(1, 8, 1, 8));
}

TEST_F(Residence, EveryKindOfWaitGivesBorrowedMemoryBack) {
  const Buffer mark({1, 1}, f32);
  const std::function<void(std::optional<Queue>&, const Event&)> waits[] = {
      [](auto& own, auto&) { own->wait(); },
      [](auto& own, auto&) { own.reset(); },
      [](auto&, auto& event) { event.elapsed_ms(); },
      [](auto& own, auto&) { own->fill(Buffer({}, f32), 0).wait(); },
      [](auto&, auto& event) { Queue("cpu").wait_for(event).wait(); },
      [&](auto&, auto&) { numbers_of(mark); },
      [&](auto&, auto&) { Queue("cpu").submit(twice, mark).wait(); },
      [](auto&, auto& event) {
        while (!event.done()) std::this_thread::yield();
      }};
  const Kernel both("both", [](In x, Out y, Out z) {
    store(y, {0}, x(0));
    store(z, {0, 0}, 0);
  });
  float in = 0, out = 0;
  for (const auto& wait : waits) {
    ++in;
    std::optional<Queue> own(device);
    wait(own, own->submit(both, Buffer::wrap(&in, {1}), Buffer::wrap(&out, {1}), mark));
    EXPECT_EQ(out, in);
  }
}

TEST_F(Residence, AWaitBringsBackOnlyWhatItCovers) {
  float memory[2][2] = {{1, 2}, {3, 4}};
  const Buffer whole = Buffer::wrap(&memory[0][0], {2, 2});
  const Event first = queue.submit(twice, whole.slice({0, 0}, {1, 2}));
  queue.submit(add_one, whole.slice({0, 0}, {1, 2}), whole.slice({1, 0}, {1, 2}));
  first.wait();
  EXPECT_THAT(memory[0], ElementsAre(2, 4));
  queue.submit(twice, whole);
  EXPECT_THAT(moved(), FieldsAre(1, 8, 1, 8));
  queue.wait();
  EXPECT_THAT(memory, ElementsAre(ElementsAre(4, 8), ElementsAre(6, 10)));
}

TEST_F(Residence, TheGapsOfBorrowedMemoryStayTheCallers) {
  float memory[] = {1, 2, 3, 4};
  queue.submit(twice, Buffer::wrap(memory, {1, 2}, {0, 3}));
  memory[1] = 20;
  queue.submit(twice, Buffer::wrap(memory + 1, {1, 1}));
  memory[2] = 30;
  queue.wait();
  EXPECT_THAT(memory, ElementsAre(2, 40, 30, 8));
}

TEST_F(Residence, AFailureLeavesSoundBytesWhereTheyAreWanted) {
  const Buffer x = counting({2, 1}), y({2, 1}, f32);
  Queue cpu("cpu");
  cpu.submit(Kernel("failing", [](InOut v) { check(v(0, 0) < 0, "negative"); }), x.slice({0, 0}, {1, 1}));
  queue.submit(add_one, x, y);
  EXPECT_THAT([&] { numbers_of(y); }, fails_with(ErrorKind::fault, "negative"));
  EXPECT_THAT([&] { cpu.wait(); }, fails_with(ErrorKind::fault, "negative"));
  queue.submit(twice, x.slice({1, 0}, {1, 1}));
  EXPECT_EQ(numbers_of(x)[1], 4);
}

TEST_F(Residence, ACopyOfBorrowedMemoryIsTheTransferAndPinnedMemoryIsFaster) {
  const Buffer x({1000}, f32, device);
  const std::shared_ptr<float[]> pinned = pinned_memory<float>(1001, device);
  std::vector<float> pageable(1000, 7);
  EXPECT_EQ(cycles_of({queue.copy(x, Buffer::wrap(pageable.data(), {1000}))}), 300 + 4000);
  EXPECT_THAT(moved(), up(4000));
  EXPECT_EQ(cycles_of({queue.copy(Buffer::wrap(&pinned[1], {1000}), x)}), 300 + 1000);
  EXPECT_THAT(moved(), down(4000));
  EXPECT_THAT((std::vector{pinned[0], pinned[1], pinned[1000]}), ElementsAre(0, 7, 7));
  EXPECT_EQ(pinned_memory<int>(3, Device("cpu"))[2], 0);
  EXPECT_THAT([&] { pinned_memory<int>(-1, device); }, fails_with(ErrorKind::argument, "cannot be negative"));
}

TEST_F(Residence, AnUploadDelaysItsKernelOnlyIfNoEarlierOneHidesIt) {
  const Buffer resident({16, 32}, f32, device), y({16, 32}, f32);
  const std::int64_t kernel = cycles_of({queue.submit(add_one, resident, y)});
  const auto two_kernels = [&](const Buffer& x) {
    return cycles_of({queue.submit(add_one, resident, y), queue.submit(twice, x)});
  };
  const Buffer few = counting({4, 2}), many = counting({64, 64}).slice({0, 0}, {64, 32});
  const std::int64_t hidden = two_kernels(few), exposed = two_kernels(many);
  EXPECT_EQ(hidden, two_kernels(few));
  EXPECT_NEAR(exposed - two_kernels(many), 300 + 64 * 32 * 4 + 63 * 7 - kernel, 1);
}

TEST_F(Residence, AFullDeviceRefusesAndQueuesNothing) {
  std::optional<Buffer> most = Buffer({60'000}, u8, device);
  const Buffer small = counting({1, 2}), large({100, 100}, f32);
  const std::string room = " requires 40000 bytes of global memory, but " + device.name() + " has ";
  EXPECT_THAT([&] { Buffer({10'000}, f32, device); },
              fails_with(ErrorKind::device, "a buffer f32[10000]" + room + "5536 free of 65536"));
  EXPECT_THAT([&] { queue.submit(add_one, small, large.slice({0, 0}, {1, 2})); },
              fails_with(ErrorKind::device, "a buffer f32[1, 2], with the memory that it is part of," + room));
  EXPECT_THAT(moved(), nothing());
  most.reset();
  queue.submit(add_one, small, large.slice({0, 0}, {1, 2}));
  EXPECT_EQ(numbers_of(large)[1], 3);
}

TEST_F(Residence, AStreamOfMoreThanFitsWaitsForRoom) {
  std::vector<std::vector<float>> results(8, std::vector<float>(6400));
  for (std::vector<float>& result : results)
    queue.submit(add_one, Buffer({100, 64}, f32), Buffer::wrap(result.data(), {100, 64}));
  queue.wait();
  EXPECT_THAT(results, ::testing::Each(::testing::Each(1)));
}

// Blocks of two matrices, one of them borrowed, go through four queues on three devices. Plain arrays follow along.
TEST(Residences, RandomWorkOnManyDevicesAgreesWithProgramOrder) {
  constexpr std::int64_t side = 6;
  std::mt19937 random(1);
  const auto below = [&](std::int64_t limit) { return static_cast<std::int64_t>(random() % limit); };
  std::vector<int> borrowed(side * side), expected[] = {borrowed, borrowed};
  const Buffer owned({side, side}, i32);
  Queue queues[] = {Queue("interp"), Queue("sim:cube"), Queue("sim:cube"), Queue("sim:rcar-v3h")};
  const Kernel shifted("shifted", [](In x, Out y) { store(y, {0, 0}, load(x, {0, 0}, {side, side}) + 1); });

  for (int step = 0; step < 1500; ++step) {
    const Shape shape = {1 + below(side), 1 + below(side)};
    // A block, and the elements that it should have.
    const auto draw = [&] {
      const std::int64_t which = below(2), row = below(side - shape[0] + 1), column = below(side - shape[1] + 1);
      std::vector<int*> elements;
      for (std::int64_t at = 0; at < shape[0] * shape[1]; ++at)
        elements.push_back(&expected[which][(row + at / shape[1]) * side + column + at % shape[1]]);
      if (which == 1 && below(2) == 0)
        return std::pair(Buffer::wrap(&borrowed[row * side + column], shape, {side, 1}), elements);
      const Buffer whole = which == 0 ? owned : Buffer::wrap(borrowed.data(), {side, side});
      return std::pair(whole.slice({row, column}, shape), elements);
    };
    const auto [from, sources] = draw();
    const auto [to, targets] = draw();
    std::vector<int> values;
    for (const int* source : sources) values.push_back(*source);
    const auto expect = [&](const auto& value) {
      for (std::size_t at = 0; at < values.size(); ++at) *targets[at] = value(values[at]);
    };

    Queue& queue = queues[below(4)];
    const std::int64_t choice = below(16);
    if (choice < 6) {
      queue.submit(shifted, from, to);
      expect([](int value) { return value + 1; });
    } else if (choice < 10) {
      queue.copy(to, from);
      expect([](int value) { return value; });
    } else if (choice < 12) {
      queue.fill(to, step);
      expect([&](int) { return step; });
    } else if (choice < 14) {
      ASSERT_EQ(from.to_vector<int>(), values) << "at step " << step;
    } else if (choice < 15) {
      queue.wait();
    } else {
      for (Queue& each : queues) each.wait();
      ASSERT_EQ(borrowed, expected[1]) << "at step " << step;
      for (int& value : borrowed) ++value;
      expected[1] = borrowed;
    }
  }
}

}  // namespace
}  // namespace tegula::testing
