#include "runtime/schedule.hpp"

#include <atomic>
#include <latch>
#include <thread>

#include "runtime/buffer.hpp"
#include "support/failures.hpp"

namespace tegula::runtime {
namespace {

using ::testing::ElementsAre;
using testing::fails_with;

class Schedule : public ::testing::Test {
 protected:
  static Event enqueue(Queue& queue, const std::vector<Use>& uses, const std::function<void()>& work) {
    return runtime::enqueue(queue, uses, [work](const Turn& /*turn*/) {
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
  static Use reads(const Buffer& buffer) { return {buffer, false}; }
  static Use writes(const Buffer& buffer) { return {buffer, true}; }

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

}  // namespace
}  // namespace tegula::runtime
