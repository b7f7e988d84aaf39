#include <thread>

#include "support/devices.hpp"
#include "support/failures.hpp"

namespace tegula::testing {
namespace {

TEGULA_DEVICE_SUITE(Submitting);

void add_one_body(In x, Out y) {
  for (auto [i] : tiles(y, {16})) store(y, {i}, load(x, {i}, {16}) + 1);
}

const Kernel add_one("add_one", &add_one_body);

auto refused(const std::string& text) { return fails_with(ErrorKind::argument, text); }
std::string place(int line) { return std::string(__FILE__) + ':' + std::to_string(line); }

TEST_P(Submitting, ANewSizeTracesAndCompilesNothing) {
  const Kernel kernel("kernel", &add_one_body);
  queue.submit(kernel, counting({40}), Buffer({40}, f32));
  const DeviceStatistics before = queue.device().statistics();
  for (const std::int64_t size : {0, 1, 1000}) {
    const Buffer y({size}, f32);
    queue.submit(kernel, Buffer({size}, f32), y);
    EXPECT_EQ(numbers_of(y), Numbers(static_cast<std::size_t>(size), 1));
  }
  EXPECT_EQ(queue.device().statistics().kernels_traced, before.kernels_traced);
  queue.submit(Kernel("twin", &add_one_body), counting({4}), Buffer({4}, f32));
  const DeviceStatistics after = queue.device().statistics();
  EXPECT_EQ(after.kernels_traced, before.kernels_traced + 1);
  // A simulated device shares no code between kernels, as its reports name each one's lines. A GPU's code has the
  // kernel's name, for profilers.
  const bool shares = !is_simulated() && queue.device().target().kind != DeviceKind::gpu;
  EXPECT_EQ(after.kernels_compiled + after.kernels_loaded,
            before.kernels_compiled + before.kernels_loaded + (shares ? 0 : 1));
}

TEST_P(Submitting, EachPinnedExtentAndTypeIsTracedOnce) {
  int traces = 0;
  const Kernel total("total", [&](In x, Out y) {
    ++traces;
    store(y, {}, sum(load(x, {0, 0}, {x.pin(1)}), 0));
  });
  for (const auto& [shape, type] :
       {std::pair<Shape, DType>({1, 3}, f32), {{1, 4}, f32}, {{9, 3}, f32}, {{1, 3}, i32}, {{2, 4}, f32}}) {
    const Buffer y({}, type);
    queue.submit(total, counting(shape, type), y);
    EXPECT_THAT(numbers_of(y), are({shape[1] == 3 ? 6.0 : 10.0}));
  }
  EXPECT_EQ(traces, 3);
}

TEST_P(Submitting, SubBuffersAndWrappedMemoryAreWrittenInPlace) {
  const Buffer whole = counting({6});
  queue.submit(add_one, whole.slice({0}, {3}), whole.slice({1}, {3}));
  queue.submit(add_one, whole, whole);
  EXPECT_THAT(numbers_of(whole), are({2, 3, 4, 5, 6, 7}));

  const float from[] = {10, 20, 30};
  float to[5] = {};
  queue.submit(add_one, Buffer::wrap(from, {3}), Buffer::wrap(to + 4, {3}, {-2})).wait();
  EXPECT_THAT(to, ::testing::ElementsAre(31, 0, 21, 0, 11));
}

TEST_P(Submitting, QueuesAndDevicesTakeTurnsOnOneBuffer) {
  const Buffer count({100}, f32);
  {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&, thread] {
        Queue own = thread == 0 ? Queue("interp") : Queue(queue.device());
        for (int step = 0; step < 25; ++step) (step % 2 == 0 ? own : queue).submit(add_one, count, count);
      });
    }
  }
  EXPECT_EQ(numbers_of(count), Numbers(100, 100));
}

TEST_P(Submitting, WrongArgumentsNameTheLineAndTheRule) {
  const Buffer x({4}, f32);
  const Kernel mixed("mixed", [](const Scalar&, const Args&, const Args&) {});
  const int line = __LINE__ + 1;
  const auto too_few = [&] { queue.submit(add_one, x); };
  EXPECT_THAT(too_few, refused(place(line) + ": kernel \"add_one\" takes 2 arguments, got 1"));
  EXPECT_THAT([&] { queue.submit(add_one, x, x, x); }, refused("takes 2 arguments, got 3"));
  EXPECT_THAT([&] { queue.submit(add_one, x, 1); },
              refused("argument 2 of kernel \"add_one\" must be a Buffer, got a number"));
  EXPECT_THAT([&] { queue.submit(add_one, std::vector{x}, x); }, refused("must be a Buffer, got a vector of Buffers"));
  EXPECT_THAT([&] { queue.submit(mixed, 1); }, refused("takes at least 2 arguments, got 1"));
  EXPECT_THAT([&] { queue.submit(mixed, x, x); }, refused("must be a number, got a Buffer"));
  EXPECT_THAT([&] { queue.submit(mixed, 1, x, x); }, refused("must be a vector of Buffers, got a Buffer"));
}

TEST_P(Submitting, OnlyWritableDistinctElementsAreWritten) {
  const Kernel out("out", [](Out y) { store(y, {0, 0}, 1); });
  const Kernel list("list", [](Args views) { store(views[1], {0, 0}, views[0](0, 0)); });
  float memory[6] = {};
  const Buffer constant = Buffer::wrap(std::as_const(memory), {2, 3});
  const Buffer packed = pack(counting({2, 3}), queue.device());
  for (const Buffer& input : {constant, packed}) {
    EXPECT_THAT([&] { queue.submit(out, input); }, refused("argument 1 of kernel \"out\" is written, but the buffer"));
    EXPECT_THAT([&] { queue.submit(list, input, input); }, refused("argument 2 of kernel \"list\" is written, but"));
  }
  EXPECT_THAT([&] { queue.submit(out, Buffer::wrap(memory, {2, 3}, {0, 1})); }, refused("with strides [0, 1]"));
  EXPECT_THAT([&] { queue.submit(out, Buffer::wrap(memory, {2, 3}, {2, 1})); }, refused("must not overlap"));
  EXPECT_THAT([&] { queue.submit(out, Buffer::wrap(memory, {2, 2}, {1, 1})); }, refused("must not overlap"));
  queue.submit(list, packed, Buffer::wrap(memory + 1, {2, 3}, {-1, 2})).wait();
  EXPECT_THAT(memory, ::testing::ElementsAre(0, 1, 0, 0, 0, 0));
}

TEST_P(Submitting, AFailedRequireGivesTheValuesAndRunsNothing) {
  const int line = __LINE__ + 2;
  const Kernel kernel("fits", [](InOut x, const Scalar& count) {
    require(cast(count, i64) <= x.extent(1), "the count must fit");
    store(x, {0, 0}, 9);
  });
  const Buffer x({2, 3}, f32);
  EXPECT_THAT([&] { queue.submit(kernel, x, 4); },
              refused("kernel \"fits\" cannot take (f32[2, 3], 4): the count must fit (" + place(line) + ')'));
  EXPECT_EQ(numbers_of(x)[0], 0);
  queue.submit(kernel, x, 3);
  EXPECT_EQ(numbers_of(x)[0], 9);
}

TEST_P(Submitting, AFaultReachesWhoeverReadsItsResults) {
  const int line = __LINE__ + 2;
  const Kernel guarded("guarded", [](In x, Out y) {
    for (auto [i] : tasks({x.extent(0)})) check(x(i) != 3, "no threes");
    store(y, {0}, load(x, {0}, {4}));
  });
  const Buffer middle({4}, f32);
  const Buffer end({4}, f32);
  Queue other(queue.device());
  const Event event = queue.submit(guarded, counting({4}), middle);
  other.submit(add_one, middle, end);
  const auto fault =
      fails_with(ErrorKind::fault, place(line) + ": kernel \"guarded\" failed a check in task 2: no threes");
  EXPECT_THAT([&] { numbers_of(end); }, fault);
  EXPECT_THAT([&] { event.elapsed_ms(); }, fault);
  EXPECT_THAT(numbers_of(middle), are({0, 0, 0, 0}));
  EXPECT_THAT(numbers_of(end), are({0, 0, 0, 0}));

  queue.submit(guarded, counting({2}), middle);
  EXPECT_GT(other.submit(add_one, middle, end).elapsed_ms(), 0);
  EXPECT_THAT(numbers_of(end), are({2, 3, 1, 1}));
}

}  // namespace
}  // namespace tegula::testing
