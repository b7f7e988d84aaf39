#include "runtime/queue/schedule.hpp"

#include <atomic>
#include <latch>
#include <thread>

#include "backends/sim/memory.hpp"
#include "support/failures.hpp"

namespace tegula::runtime {
namespace {

using ::testing::ElementsAre;
using testing::fails_with;

class Schedule : public ::testing::Test {
 protected:
  static Event enqueue(Queue& queue, const std::vector<Use>& uses, const std::function<void()>& work) {
    return runtime::enqueue(queue, {"test"}, uses, [work](const Turn& /*turn*/, Addresses /*addresses*/) {
      work();
      return Outcome{};
    });
  }
  // Holds up the queue until `gate` opens.
  Event block(Queue& queue, const std::vector<Use>& uses = {}) {
    return enqueue(queue, uses, [this] { gate.wait(); });
  }
  static Event idle(Queue& queue, const std::vector<Use>& uses) {
    return enqueue(queue, uses, [] {});
  }
  static Event fault(Queue& queue, const std::vector<Use>& uses, const char* why = "broken") {
    return enqueue(queue, uses, [why] { throw Error(ErrorKind::fault, why); });
  }
  static auto broken(const char* why = "broken") { return fails_with(ErrorKind::fault, why); }
  static Use reads(const Buffer& buffer) { return {buffer, ir::Access::in}; }
  static Use writes(const Buffer& buffer) { return {buffer, ir::Access::in_out}; }

  std::latch gate{1};
  Buffer a{{8}, i32}, b{{8}, i32}, c{{8}, i32};
  Queue first{"interp"}, second{"interp"};
};

TEST_F(Schedule, SubmitReturnsAtOnceAndAQueueRunsInOrder) {
  std::vector<int> order;
  const Event held = block(first);
  for (int step = 0; step < 3; ++step) enqueue(first, {}, [&order, step] { order.push_back(step); });
  EXPECT_FALSE(held.done());
  EXPECT_THAT(order, ElementsAre());
  gate.count_down();
  first.wait();
  EXPECT_TRUE(held.done());
  EXPECT_THAT(order, ElementsAre(0, 1, 2));
}

TEST_F(Schedule, OnlyConflictsOrderQueues) {
  const Event held = block(first, {writes(a.slice({0}, {4})), reads(b)});
  // A wrong dependence would hang here.
  idle(second, {writes(a.slice({4}, {4})), reads(b), writes(a.slice({2}, {0}))}).wait();
  EXPECT_EQ(b.to_vector<int>().size(), 8);

  std::vector<Queue> queues;
  std::vector<Event> events;
  std::atomic<int> early = 0;
  for (const Use& use : {reads(a.slice({3}, {2})), writes(a.slice({0}, {1})), writes(b)})
    events.push_back(enqueue(queues.emplace_back("interp"), {use}, [&] { early += held.done() ? 0 : 1; }));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // a chance to go wrong
  gate.count_down();
  for (const Event& event : events) event.wait();
  EXPECT_EQ(early, 0);
}

TEST_F(Schedule, SeparateWrapsOfOneArrayAreOrdered) {
  int memory[4] = {};
  block(first);
  enqueue(first, {writes(Buffer::wrap(memory + 3, {4}, {-1}))}, [&] { memory[0] = 7; });
  const std::jthread opener([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    gate.count_down();
  });
  EXPECT_THAT(Buffer::wrap(memory, {1}).to_vector<int>(), ElementsAre(7));
}

TEST_F(Schedule, ManyThreadsAndQueuesNeverRunConflictingWorkTogether) {
  int count = 0;
  const Buffer counter = Buffer::wrap(&count, {});
  {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 8; ++thread) {
      threads.emplace_back([&, shares = thread % 2 == 0] {
        Queue queue = shares ? first : Queue("interp");
        for (int step = 0; step < 200; ++step) {
          enqueue(queue, {writes(counter)}, [&] {
            const int seen = count;
            std::this_thread::yield();
            count = seen + 1;
          });
        }
        queue.wait();
      });
    }
  }
  EXPECT_EQ(count, 1600);
}

TEST_F(Schedule, TheLastCopyOfAQueueWaitsAndWorkKeepsItsBuffers) {
  std::weak_ptr<void> held;
  Event event;
  {
    Queue queue("interp");
    block(queue);
    {
      const Buffer buffer({8}, i32);
      held = state_of(buffer).owner;
      event = idle(queue, {writes(buffer)});
    }
    std::make_unique<Queue>(queue).reset();
    EXPECT_FALSE(held.expired());
    gate.count_down();
  }
  EXPECT_TRUE(event.done());
  EXPECT_TRUE(held.expired());
}

TEST_F(Schedule, ElapsedTimeIsTheWorksOwn) {
  using Clock = std::chrono::steady_clock;
  const auto pause = std::chrono::milliseconds(5);
  block(first);
  const Event event = enqueue(first, {}, [&] { std::this_thread::sleep_for(pause); });
  std::this_thread::sleep_for(4 * pause);
  const auto opened = Clock::now();
  gate.count_down();
  EXPECT_GE(event.elapsed_ms(), 5);
  EXPECT_LE(event.elapsed_ms(), (std::chrono::duration<double, std::milli>(Clock::now() - opened).count()));
  EXPECT_TRUE(Event().done());
  EXPECT_EQ(Event().elapsed_ms(), 0);
}

TEST_F(Schedule, WorkThatDependsOnAFailureIsSkippedAndOtherWorkRuns) {
  bool ran = false;
  block(first);
  const Event root = fault(first, {writes(a), reads(c)});
  const Event child = enqueue(first, {reads(a), writes(b)}, [&] { ran = true; });
  const Event grandchild = enqueue(second, {reads(b)}, [&] { ran = true; });
  const Event unrelated = idle(first, {writes(c)});
  gate.count_down();
  EXPECT_NO_THROW(unrelated.wait());
  for (const Event& event : {root, child, grandchild, root}) EXPECT_THAT([&] { event.wait(); }, broken());
  EXPECT_FALSE(ran);
}

TEST_F(Schedule, AFailureSpreadsUntilItIsReported) {
  fault(first, {writes(a)});
  idle(first, {}).wait();
  idle(first, {reads(a), writes(b)});
  idle(second, {reads(a)});
  EXPECT_THAT([&] { b.to_vector<int>(); }, broken());
  EXPECT_NO_THROW(first.wait());
  EXPECT_THAT([&] { second.wait(); }, broken());
  EXPECT_NO_THROW(second.wait());
  EXPECT_NO_THROW(idle(first, {writes(a), writes(b)}).wait());
}

TEST_F(Schedule, EachFailureIsReportedOnce) {
  fault(first, {writes(a)}, "one");
  fault(first, {writes(b)}, "two");
  idle(first, {reads(a)});
  const Event third = fault(first, {writes(c)}, "three");
  EXPECT_THAT([&] { third.wait(); }, broken("three"));
  EXPECT_THAT([&] { first.wait(); }, broken("one"));
  EXPECT_THAT([&] { first.wait(); }, broken("two"));
  EXPECT_NO_THROW(first.wait());
}

TEST_F(Schedule, AFailureOutlivesItsQueueButNotItsMemory) {
  int borrowed = 0;
  ::testing::internal::CaptureStderr();
  {
    Queue queue("interp");
    fault(queue, {writes(a), writes(Buffer::wrap(&borrowed, {}))});
  }
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "tegula: nothing waited for work that failed: broken\n");
  EXPECT_NO_THROW(Buffer::wrap(&borrowed, {}).to_vector<int>());
  EXPECT_THAT([&] { a.to_vector<int>(); }, broken());

  std::vector<int> values(8);
  int* const freed = values.data();
  fault(first, {writes(Buffer(std::move(values), {8}))});
  idle(first, {}).wait();
  EXPECT_NO_THROW(idle(first, {reads(Buffer::wrap(freed, {8}))}).wait());
  EXPECT_THAT([&] { first.wait(); }, broken());
}

TEST_F(Schedule, IndependentWorkRunsAtTheSameTime) {
  std::latch both(2);
  std::atomic<int> met = 0;
  const auto meet = [&] {
    both.arrive_and_wait();
    ++met;
  };
  enqueue(first, {reads(a), writes(b)}, meet);
  enqueue(second, {reads(a), writes(c)}, meet);
  first.wait();
  second.wait();
  EXPECT_EQ(met, 2);
}

TEST_F(Schedule, WaitForHoldsBackAQueueButNotTheHost) {
  const Event held = block(first);
  const Event waited = second.wait_for(held);
  bool was_done = false;
  const Event later = enqueue(second, {}, [&] { was_done = held.done(); });
  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // a chance to go wrong
  EXPECT_FALSE(waited.done());
  gate.count_down();
  later.wait();
  EXPECT_TRUE(was_done);
  EXPECT_NO_THROW(second.wait_for(Event()).wait());
  EXPECT_NO_THROW(second.wait_for(later).wait());
}

TEST_F(Schedule, WaitForPassesOnAFailureUntilItIsReported) {
  block(first);
  const Event root = fault(first, {});
  second.wait_for(root);
  bool ran = false;
  const Event skipped = enqueue(second, {writes(a)}, [&] { ran = true; });
  gate.count_down();
  EXPECT_THAT([&] { skipped.wait(); }, broken());
  EXPECT_FALSE(ran);
  EXPECT_NO_THROW(idle(second, {writes(a)}).wait());
  EXPECT_THAT([&] { first.wait(); }, broken());
  EXPECT_THAT([&] { second.wait_for(root).wait(); }, broken());
  EXPECT_NO_THROW(second.wait());
}

// ---- A device with memory of its own that, like a GPU, is not simulated

class Card final : public Backend, public DeviceMemory {
 public:
  static constexpr int64_t capacity = 64;

  Card() : Backend("card", {.kind = DeviceKind::gpu, .capacities = {capacity}}) {}

  std::string cache_key() const override { return {}; }
  int64_t panel_width(DType /*type*/) const override { return 0; }
  void run(std::span<const Launch> /*launches*/, int /*threads*/) const override {}
  DeviceMemory* memory() const override { return self_; }

  std::shared_ptr<std::byte> allocate(int64_t bytes, Space space) override { return bytes_.allocate(bytes, space); }
  int64_t free_bytes() const override { return bytes_.free_bytes(); }
  std::shared_ptr<void> allocate_pinned(int64_t bytes) override { return bytes_.allocate_pinned(bytes); }
  void copy(const BufferState& to, const BufferState& from) override { bytes_.copy(to, from); }
  void fill(const BufferState& to, Word word) override { bytes_.fill(to, word); }
  void upload(std::span<const Run> runs) override {
    on_transfer();
    bytes_.upload(runs);
  }
  void download(std::span<const Run> runs) override {
    on_transfer();
    bytes_.download(runs);
  }

  std::function<void()> on_transfer = [] {};

 private:
  DeviceMemory* self_ = this;
  sim::OwnMemory bytes_{capacity};
};

class OwnMemory : public Schedule {
 protected:
  std::shared_ptr<Card> card = std::make_shared<Card>();
  Device device = detail::Internals::make<Device>(card, 1);
  Queue queue{device};
};

TEST_F(OwnMemory, AnUploadDoesNotWaitForEarlierWorkOfItsQueue) {
  card->on_transfer = [&] { gate.count_down(); };
  block(queue, {{b, ir::Access::out}});
  idle(queue, {reads(a)}).wait();  // a late upload would hang here
  EXPECT_EQ(device.statistics().uploads, 1);
}

TEST_F(OwnMemory, AnUploadThatMustWaitHoldsUpNoOtherQueue) {
  const Event held = block(first, {writes(a)});
  idle(queue, {reads(a)});
  Queue other(device);
  idle(other, {reads(b)}).wait();
  EXPECT_FALSE(held.done());
  gate.count_down();
}

TEST_F(OwnMemory, ADroppedBufferKeepsItsDeviceMemoryUntilTheWorkIsDone) {
  int seen = 0;
  block(queue);
  runtime::enqueue(queue, {"test"}, std::vector{reads(Buffer(std::vector{7}, {}))}, [&](const Turn&, Addresses at) {
    seen = *reinterpret_cast<int*>(at[0]);
    return Outcome{};
  });
  EXPECT_EQ(card->free_bytes(), Card::capacity - 4);
  gate.count_down();
  queue.wait();
  EXPECT_EQ(seen, 7);
  EXPECT_EQ(card->free_bytes(), Card::capacity);
}

TEST_F(OwnMemory, AFailedUploadFailsTheWorkThatNeedsIt) {
  card->on_transfer = [] { throw Error(ErrorKind::fault, "broken"); };
  bool ran = false;
  EXPECT_THAT([&] { enqueue(queue, {reads(a)}, [&] { ran = true; }).wait(); }, broken());
  EXPECT_FALSE(ran);
  EXPECT_NO_THROW(queue.fill(a, 1).wait());
}

TEST_F(OwnMemory, AFailedDownloadReachesWhoeverWantsItsBytes) {
  card->on_transfer = [] { throw Error(ErrorKind::fault, "broken"); };
  queue.fill(a, 1);
  EXPECT_THAT([&] { a.to_vector<int>(); }, broken());
  int borrowed = 0;
  queue.fill(Buffer::wrap(&borrowed, {}), 1);
  EXPECT_THAT([&] { queue.wait(); }, broken());
  EXPECT_NO_THROW(queue.wait());
}

}  // namespace
}  // namespace tegula::runtime
